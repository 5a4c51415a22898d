package mysql

import (
	"context"
	"strings"
)

// A logSetup is what a server's settings say about the changes that its log has.
type logSetup struct {
	format string
	// only and except list the databases that the log is limited to, and that it leaves out.
	only, except string
	// engine is empty for a log in plain files.
	engine string
	// cluster names the kind of cluster if other nodes may take writes, and is otherwise empty.
	cluster string
	// replicates is set if the server may now be applying another's changes, and logsReplicated
	// if it would log those.
	replicates, logsReplicated bool
}

func listOf(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

// readLogSetup takes the result of SHOW BINARY LOG STATUS. unlogged changes whenever the server
// has replicated rows without logging them.
func readLogSetup(ctx context.Context, s *session, status record) (setup logSetup, unlogged string, err error) {
	records, err := s.Records(ctx, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('binlog_format', 'binlog_storage_engine', 'log_slave_updates',"+
		" 'log_replica_updates', 'gtid_slave_pos', 'wsrep_on', 'wsrep_provider', 'group_replication_group_name', 'group_replication_single_primary_mode')")
	if err != nil {
		return logSetup{}, "", err
	}
	settings := record{}
	for _, rec := range records {
		settings[rec["Variable_name"]] = rec["Value"]
	}
	setup = logSetup{
		format: settings["binlog_format"], only: status["Binlog_Do_DB"], except: status["Binlog_Ignore_DB"],
		engine: settings["binlog_storage_engine"], cluster: multiPrimaryCluster(settings),
		logsReplicated: settings["log_slave_updates"] == "ON" || settings["log_replica_updates"] == "ON",
	}
	setup.replicates, unlogged, err = readReplication(ctx, s)
	if setup.logsReplicated {
		return setup, "", err
	}
	return setup, unlogged + settings["gtid_slave_pos"], err
}

// multiPrimaryCluster names the kind of cluster with several primaries that the server is in, or returns "".
func multiPrimaryCluster(settings record) string {
	switch provider := settings["wsrep_provider"]; {
	case provider != "" && provider != "none" && settings["wsrep_on"] != "OFF":
		return "Galera"
	case settings["group_replication_group_name"] != "" && settings["group_replication_single_primary_mode"] != "ON":
		return "multi-primary Group Replication"
	}
	return ""
}

// readReplication reports whether the server replicates from another, and for MySQL how far it has come.
func readReplication(ctx context.Context, s *session) (isRunning bool, applied string, err error) {
	if isMariaDB(s.Identity) {
		// SHOW REPLICA STATUS needs a privilege that Levee does not ask for.
		rec, err := s.Record(ctx, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
		return rec["Value"] != "0", "", err
	}
	sources, err := s.Records(ctx, "SHOW REPLICA STATUS")
	for _, source := range sources {
		isRunning = isRunning || source["Replica_SQL_Running"] != "No"
		applied += source["Relay_Source_Log_File"] + ":" + source["Exec_Source_Log_Pos"] + " "
	}
	return isRunning, applied, err
}
