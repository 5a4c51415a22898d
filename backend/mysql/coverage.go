package mysql

import (
	"fmt"
	"slices"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/config"
)

// loggedEngines keep their own rows, and change them only by statements on this server.
var loggedEngines = []string{"innodb", "myisam", "aria", "memory"}

// refusal returns why the log is not worth following at all, or nil. resumes is set if it has been
// followed up to now. A wrong format is then tolerated: each logged statement causes a sweep.
func (setup logSetup) refusal(resumes bool) *backend.FeedError {
	switch {
	case setup.engine != "":
		return &backend.FeedError{Reason: "the binlog is kept in the " + setup.engine + " engine, where it has no positions that Levee can follow", Fix: "start the server without binlog_storage_engine"}
	case setup.format != "ROW" && !resumes:
		return setup.wrongFormat()
	}
	return nil
}

func (setup logSetup) wrongFormat() *backend.FeedError {
	return &backend.FeedError{Reason: "binlog_format is " + setup.format, Fix: "run SET GLOBAL binlog_format = 'ROW', and set it in the server's configuration"}
}

func (setup logSetup) leavesOut(schema string) bool {
	return slices.Contains(listOf(setup.except), schema) || (setup.only != "" && !slices.Contains(listOf(setup.only), schema))
}

// missedChanges lists every reason why the log may miss a change to a rule's values. All code that
// needs a complete log goes by this list. tables has the tables that the rule reads, and every
// table from which a change can cascade to them.
func (w *watchPlanner) missedChanges(rule *config.Rule, r *ruleReads, tables []sqlsource.TableName) (missed []*backend.FeedError) {
	add := func(reason, fix string) {
		if e := (backend.FeedError{Reason: reason, Fix: fix}); !slices.ContainsFunc(missed, func(other *backend.FeedError) bool { return *other == e }) {
			missed = append(missed, &e)
		}
	}
	setup := w.setup
	if setup.format != "ROW" {
		missed = append(missed, setup.wrongFormat())
	}
	if setup.only != "" || setup.except != "" {
		add("the binlog is filtered, and so drops a TRUNCATE or DDL from a session whose default database is left out",
			"start the server without binlog_do_db and binlog_ignore_db")
	}
	if setup.cluster != "" {
		add("the server is a node of a "+setup.cluster+" cluster, where a commit on another node returns before this one logs it",
			"use a single primary, or leave the rule eventual and mysql.binlog auto")
	}
	if setup.replicates && !setup.logsReplicated {
		add("the server leaves the rows that it replicates out of its binlog", "start it with log_slave_updates")
	}
	if setup.replicates {
		add("the server applies the changes of another primary, where a commit returns before this one logs it", "stop that replication, or name the only primary in mysql.dsn")
	}

	for _, table := range tables {
		switch d := w.definitions[table]; {
		case d.isView, d.isMissing:
		case d.columns == nil:
			add(fmt.Sprintf("the user in mysql.dsn may not read all of %s, so Levee cannot tell which changes cascade to it", table.Name),
				fmt.Sprintf("run GRANT SELECT ON %s TO %s", table.Quoted(quote), account(w.identity)))
		case !slices.Contains(loggedEngines, d.engine):
			add(fmt.Sprintf("the %s engine of %s has rows that can change without being logged", d.engine, table.Name), "read InnoDB tables")
		}
	}

	// For an eventual rule, also_reads is trusted to list every hidden table.
	if isStrong := rule.Consistency == config.Strong; rule.AlsoReads == nil || isStrong {
		for _, hidden := range r.hidden {
			if !isStrong {
				hidden.Fix += ", or list them in also_reads"
			}
			add("Levee cannot tell which tables the rule reads: "+hidden.Reason, hidden.Fix)
		}
	}
	// The log shows a change before it is visible, so a strong rule needs loads that notice changes in progress:
	//
	//	A: changes a row; its key is deleted
	//	B: misses, notices no change in progress, and stores the old row
	//	A: commits
	if function := r.volatileFunction(); function != "" && rule.Consistency == config.Strong {
		add(function+" differs from run to run, so a load cannot notice a change in progress", "leave it out, or leave the rule eventual")
	}
	if searchesText(r.QueryFacts) {
		add("a FULLTEXT index changes only at commit, so a load with MATCH can cache the result from before one", "filter without MATCH")
	}
	return missed
}
