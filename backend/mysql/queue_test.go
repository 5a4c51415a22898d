package mysql

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"levee/backend"
	"levee/config"
)

const superseded = "a later write of the key has superseded this one"

// newQueueFixture has a table whose column n is unique, and a rule that writes it behind.
func newQueueFixture(t *testing.T) (*fixture, *source) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)")
	f.Grant(t, "INSERT, UPDATE ON t")
	f.Grant(t, "CREATE, INSERT, UPDATE, DELETE ON levee_progress")
	src := f.bind("{id}", config.Rule{Write: config.WriteBehind, Value: config.Value{Column: "n"}}).(*source)
	if _, exists := src.ProgressTable(); exists {
		t.Error("the progress table exists before Prepare")
	}
	f.must(src.Prepare(t.Context(), f))
	return f, src
}

// queued is a write of row 1.
func queued(number uint64, value string) backend.QueuedWrite {
	return backend.QueuedWrite{Upsert: upserts("1", value)[0], Key: "1", Origin: backend.Origin{Writer: "W", Number: number}}
}

func neverWait(int, []string) bool { return false }

func (f *fixture) apply(src *source, writes ...backend.QueuedWrite) []string {
	f.t.Helper()
	reasons, err := src.Apply(f.t.Context(), f, writes, neverWait, proceed)
	f.must(err)
	return reasons
}

func TestRetryThatAWriteOvertookIsRejected(t *testing.T) {
	f, src := newQueueFixture(t)
	letter, retry := queued(1, "2"), queued(3, "2")
	retry.RetryOf = letter.Origin
	f.apply(src, letter)
	f.apply(src, queued(2, "5"))
	f.Exec(t, "DELETE FROM t WHERE id = 2")
	if reasons := f.apply(src, retry); reasons[0] != superseded {
		t.Errorf("got %q", reasons)
	}
	f.expect(src, "1", "5")
	retryable, err := src.Retryable(t.Context(), f, []backend.DeadLetter{{Key: "1", Origin: letter.Origin}, {Key: "1", Origin: retry.Origin}})
	if err != nil || slices.Contains(retryable, true) {
		t.Errorf("got %v, %v", retryable, err)
	}
}

func TestRetryThatTheApplicationOvertookIsRejected(t *testing.T) {
	f, src := newQueueFixture(t)
	letter, retry := queued(1, "2"), queued(2, "2")
	retry.RetryOf = letter.Origin
	f.apply(src, letter)
	f.Exec(t, "UPDATE t SET n = 5 WHERE id = 1; DELETE FROM t WHERE id = 2")
	if reasons := f.apply(src, retry); reasons[0] != superseded {
		t.Errorf("got %q", reasons)
	}
	f.expect(src, "1", "5")
}

func TestProgressStaysLockedPastARejection(t *testing.T) {
	f, src := newQueueFixture(t)
	f.apply(src, queued(1, "5"))
	_, err := src.Apply(t.Context(), f, []backend.QueuedWrite{queued(2, "2")}, neverWait, func() error {
		_, err := f.Admin.Exec("SELECT * FROM levee_progress WHERE name = 'writer:W' FOR UPDATE NOWAIT")
		if !classify(err).Locked {
			t.Errorf("the record is not locked: %v", err)
		}
		return nil
	})
	f.must(err)
}

func TestPrepareDeletesOnlyOldRecords(t *testing.T) {
	f, src := newQueueFixture(t)
	f.Exec(t, "INSERT INTO levee_progress VALUES ('old', '', NOW() - INTERVAL 91 DAY), ('recent', '', NOW() - INTERVAL 89 DAY)")
	f.must(src.Prepare(t.Context(), f))
	var names string
	f.must(f.Admin.QueryRow("SELECT GROUP_CONCAT(name) FROM levee_progress").Scan(&names))
	if names != "recent" {
		t.Errorf("the records are %q", names)
	}
}

func TestBindSaysWhatTheProgressTableLacks(t *testing.T) {
	for _, c := range []struct{ setup, grant, want string }{
		{"", "INSERT, UPDATE ON *", "CREATE TABLE IF NOT EXISTS"},
		{"", "CREATE ON *", "GRANT SELECT, INSERT, UPDATE, DELETE ON"},
		{"CREATE TABLE levee_progress (other INT)", "INSERT, UPDATE ON *", "is not Levee's table"},
		{"CREATE TABLE levee_progress (other INT) ENGINE=MyISAM", "INSERT, UPDATE ON *", "ENGINE=InnoDB"},
	} {
		f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT);"+c.setup)
		f.Grant(t, "INSERT, UPDATE ON t")
		f.Grant(t, c.grant)
		_, err := f.tryBind("{id}", config.Rule{Write: config.WriteBehind})
		if e, ok := errors.AsType[*backend.RuleError](err); !ok || !strings.Contains(e.Problem, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
