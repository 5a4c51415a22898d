package converge

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

// A site is one seed's servers and instances.
type site struct {
	t      *testing.T
	random *rand.Rand

	db                  database
	redis               *testserver.Redis
	toRedis, toDatabase *testserver.Proxy
	// direct reads Redis past Levee.
	direct    *redis.Client
	instances []*instance

	// compared counts the cached keys that were right, and excused the times that a rule's were not, and needed not be.
	compared, excused uint64
}

// An instance outlasts its processes.
type instance struct {
	*testserver.Process
	rules       []rule
	file, admin string
	client      *redis.Client
}

func newSite(t *testing.T, random *rand.Rand, startDatabase func(*site)) *site {
	t.Helper()
	s := &site{t: t, random: random, redis: testserver.NewRedis(t)}
	startDatabase(s)
	s.toRedis, s.toDatabase, s.direct = testserver.NewProxy(t, s.redis.Addr), testserver.NewProxy(t, s.db.addr), s.dial(s.redis.Addr)

	for _, rules := range drawRules(random, s.db.hidesChanges) {
		in := &instance{rules: rules, file: filepath.Join(t.TempDir(), "levee.yaml")}
		yaml := fmt.Sprintf("listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\nredis: {url: \"redis://%s\"}\n%s\nrules:\n", s.toRedis.Addr, s.db.settings(s.toDatabase.Addr))
		for _, r := range rules {
			yaml += "  - " + r.yaml() + "\n"
		}
		t.Log("an instance has", rules[0].yaml())
		s.must(os.WriteFile(in.file, []byte(yaml), 0o600))
		s.start(in)
		s.instances = append(s.instances, in)
	}
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) dial(addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: 5 * time.Second})
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *site) start(in *instance) {
	process, err := testserver.StartProcess(exec.Command(*binary, "serve", "--config", in.file))
	s.must(err)
	s.t.Cleanup(func() {
		process.Kill()
		if log := process.Log(); s.t.Failed() || strings.Contains(log, "panic") {
			s.t.Errorf("an instance's log ends:\n%s", log[max(0, len(log)-5000):])
		}
	})
	match, err := process.WaitForLog(`msg=listening listen=(\S+) admin=(\S+)\s`)
	s.must(err)
	in.Process, in.client, in.admin = process, s.dial(match[1]), match[2]
}

// stop starts the instance again at once if it is the only one.
func (s *site) stop(in *instance, signal os.Signal) {
	in.Signal(signal)
	in.Wait()
	if len(s.instances) == 1 {
		s.start(in)
	}
}

func (s *site) running() []*instance {
	return slices.DeleteFunc(slices.Clone(s.instances), func(in *instance) bool { return in.Exited() })
}

func (s *site) restartStopped() {
	for _, in := range s.instances {
		if in.Exited() {
			s.start(in)
		}
	}
}

func (s *site) throttle(kilobytes int) { s.must(s.toDatabase.SetBandwidth(kilobytes)) }

func (s *site) inSession(statements []string) error {
	session, err := s.db.admin.Conn(s.t.Context())
	if err != nil {
		return err
	}
	defer session.Close()
	for i := 0; i < len(statements) && err == nil; i++ {
		_, err = session.ExecContext(s.t.Context(), statements[i])
	}
	return err
}

// commitPrepared ends a prepared transaction that has outlived a crash. Mostly there is none, and it fails.
func (s *site) commitPrepared() { _ = s.inSession([]string{s.db.commitPrepared}) }

// keepReading has a client of each instance miss the changed keys again and again, until stop is called.
func (s *site) keepReading() (stop func()) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	var readers sync.WaitGroup
	for _, in := range s.running() {
		client, random := in.client, rand.New(rand.NewPCG(s.random.Uint64(), 0))
		readers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				r := pick(random, in.rules...)
				_, _ = r.read(ctx, client, []string{fmt.Sprintf(r.key, 1+random.IntN(min(r.ids, cardRule.ids)))})
			}
		})
	}
	return func() {
		cancel()
		readers.Wait()
	}
}

// reportsIncomplete is true only of an instance that follows the log, and says that this is not enough.
func (in *instance) reportsIncomplete(r rule) bool {
	response, err := http.Get("http://" + in.admin + "/metrics")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return strings.Contains(string(page), "\nlevee_binlog_following 1\n") && strings.Contains(string(page), fmt.Sprintf("levee_binlog_complete{rule=%q} 0\n", r.name))
}
