package postgres

import (
	"context"
	"fmt"
	"regexp"

	"levee/backend"
)

// spareSlots is how many replication slots and senders Levee leaves to standbys and backups.
const spareSlots = 2

// A logSetup is what a server's settings say about the changes that its log has.
type logSetup struct {
	server string
	// These describe the publication. It hides the TRUNCATE of a partition if it isViaRoot.
	isPublished, hasAllActions, isViaRoot bool
}

// errNoRoom keeps a stream from opening, but ends none.
var errNoRoom = &backend.FeedError{
	Reason: fmt.Sprintf("another replication slot or sender would leave the server fewer than %d", spareSlots),
	Fix:    "raise max_replication_slots and max_wal_senders by two for each instance, and restart the server",
}

// choosesLevee matches a synchronous_standby_names under which commits could wait for Levee.
var choosesLevee = regexp.MustCompile(`(?i)\*|(^|[\s,("])` + applicationName + `($|[\s,)"])`)

// readSetup fails with a *backend.FeedError if the log cannot be followed, or must not be.
// With errNoRoom, the setup that it returns is still complete.
func (f *feed) readSetup(ctx context.Context, s *session) (logSetup, error) {
	rec, err := s.Record(ctx, `SELECT `+serverNameSQL+` AS server, current_setting('wal_level') AS level, current_setting('synchronous_standby_names') AS standbys,
		(SELECT rolreplication OR rolsuper OR EXISTS (SELECT FROM pg_roles r WHERE rolname = 'rds_replication' AND pg_has_role(r.oid, 'MEMBER'))
			FROM pg_roles WHERE rolname = session_user) AS may_replicate,
		least(current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
			current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication))
			+ (SELECT count(*) FROM pg_replication_slots WHERE starts_with(slot_name, ?)) AS free,
		(SELECT bool_or(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype) AS may_flush,
		pubname IS NOT NULL AS published, pubinsert AND pubupdate AND pubdelete AND pubtruncate AS all_actions, pubviaroot AS via_root
		FROM (SELECT) one LEFT JOIN pg_publication ON pubname = ?`, f.slotPrefix, f.publication)
	setup := logSetup{rec["server"], isTrue(rec["published"]), isTrue(rec["all_actions"]), isTrue(rec["via_root"])}
	switch {
	case classify(err).Denied:
		err = &backend.FeedError{Reason: "Levee may not see the server's replication: " + serverError(err).Message, Fix: "grant that to " + quoteIfNeeded(s.Identity.User)}
	case err != nil:
	case rec["level"] != "logical":
		err = &backend.FeedError{Reason: "wal_level is " + rec["level"], Fix: "run ALTER SYSTEM SET wal_level = logical, and restart the server"}
	case !isTrue(rec["may_replicate"]) && f.address.Load() == nil:
		err = needsReplication(s.Identity.User)
	case !isTrue(rec["may_flush"]):
		err = &backend.FeedError{Reason: "Levee may not have the WAL flushed", Fix: "grant EXECUTE on the functions pg_logical_emit_message to " + quoteIfNeeded(s.Identity.User)}
	case choosesLevee.MatchString(rec["standbys"]):
		err = &backend.FeedError{Reason: "synchronous_standby_names would take Levee for a standby", Fix: "list the real standbys there by name"}
	case rec.Number("free") <= spareSlots:
		err = errNoRoom
	}
	return setup, err
}
