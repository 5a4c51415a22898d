//go:build clients

package e2e

import (
	"fmt"
	"os/exec"
	"testing"

	"levee/test/testserver"
)

func TestRealClientDjangoKeepsItsPicklesUnderTheRuleFromInit(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"get_set", "get_or_set", "many"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			f := newFramework(t, ":1:shop:%d")
			start := func(redis string) *program {
				process, input := startWithInput(t, exec.Command("python3", "-B", "clients/django-shop.py", way, redis, databaseURL(f.db), databaseURL(f.replica)))
				return &program{Process: process, t: t, input: input}
			}
			f.adopt(start(f.redis.server.Addr), replyBase64(pickledNone))
			for _, l := range f.levees {
				f.apps = append(f.apps, start(l.addr))
			}
			f.run(func() { f.wantOneComputation(10) })
		})
	}
}

func databaseURL(db *testserver.Database) string {
	return fmt.Sprintf("mysql://%s:%s@%s/%[1]s", db.Name, db.Password, db.Server.Addr)
}
