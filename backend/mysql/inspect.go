package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strconv"
	"strings"

	"levee/backend"
	"levee/config"
)

// A Standing is what a server says of itself.
type Standing struct {
	Version, User string
	ReadOnly      bool
	// Replica is set if the server replicates from another. RoleHidden is set if
	// the user may not ask.
	Replica, RoleHidden bool
	MaxConnections      int
}

// Standing asks the server what it is.
func (db *DB) Standing(ctx context.Context, budget backend.Budget) (st Standing, err error) {
	err = db.withSession(ctx, budget, func(s *session) error {
		rec, err := s.record(ctx, "SELECT VERSION() AS version, CURRENT_USER() AS user, @@read_only AS ro, @@max_connections AS conns")
		if err != nil {
			return err
		}
		st = Standing{Version: rec["version"], User: rec["user"], ReadOnly: rec["ro"] != "0" && rec["ro"] != "OFF"}
		st.MaxConnections, _ = strconv.Atoi(rec["conns"])
		sources, err := s.records(ctx, "SHOW REPLICA STATUS")
		if st.Replica = len(sources) > 0; isRefusal(err) {
			st.RoleHidden, err = true, nil
		}
		return err
	})
	return st, err
}

// An Outline is what a rule for a table has to be written from.
type Outline struct {
	Columns []string
	// Many is set if several rows can share a key.
	Many bool
}

// Outline reads the schema of rule's table, and checks its key against it.
func (db *DB) Outline(ctx context.Context, budget backend.Budget, rule config.Rule) (o Outline, err error) {
	err = db.withSession(ctx, budget, func(s *session) error {
		srv, err := db.describeServer(ctx, s)
		if err != nil {
			return err
		}
		t, err := db.describeTable(ctx, s, &srv, &rule)
		if err != nil {
			return err
		}
		p := &plan{rule: &rule, server: srv, table: t}
		err = p.chooseKeys()
		o.Many = !p.unique && !t.view
		for _, c := range t.columns {
			o.Columns = append(o.Columns, c.name)
		}
		return err
	})
	return o, err
}

// An Access is how the server would run a load.
type Access struct {
	// AddIndex is the statement that gives the key an index, if it has none.
	AddIndex string
	// Scanned names the tables that are read whole.
	Scanned []string
	// Derived is set if rows pass through a temporary table, which may hide locks.
	Derived bool
}

// AccessOf asks the optimiser about the load of id. bound must come from Bind.
func AccessOf(ctx context.Context, budget backend.Budget, bound backend.Source, id backend.ID) (a Access, err error) {
	src := bound.(*source)
	err = src.withPlan(ctx, budget, "explain a load from", func(s *session, p *plan) error {
		if p.index == nil && !p.table.view {
			a.AddIndex = fmt.Sprintf("ALTER TABLE %s ADD INDEX (%s)", p.table.sql(), p.keys.columns())
			return nil
		}
		var (
			statement string
			args      []driver.Value
		)
		if p.query == nil {
			statement, args = p.keys.match([]backend.ID{id}, []int{0})
			statement = p.tableSQL(statement, "")
		} else {
			statement = p.querySQL("")
			for _, n := range p.query.params {
				args = append(args, p.keys[n].arg(id[n]))
			}
		}
		steps, err := s.records(ctx, "EXPLAIN FORMAT=TRADITIONAL "+statement, args...)
		for _, step := range steps {
			if strings.HasPrefix(step["table"], "<") {
				a.Derived = a.Derived || p.table.view && strings.HasPrefix(step["table"], "<derived")
			} else if step["type"] == "ALL" || step["type"] == "index" {
				a.Scanned = append(a.Scanned, step["table"])
			}
		}
		return err
	})
	return a, err
}
