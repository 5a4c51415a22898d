package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// An instance answers a miss before it fills the key. So whatever could see that from outside, such as
// a command to Redis itself or to another instance, first waits for the fills.

// launched has each test's instances that have bound their ports.
var launched struct {
	sync.Mutex
	byTest map[*testing.T][]*instance
}

func noteLaunched(l *instance) {
	launched.Lock()
	defer launched.Unlock()
	if launched.byTest == nil {
		launched.byTest = map[*testing.T][]*instance{}
	}
	launched.byTest[l.t] = append(launched.byTest[l.t], l)
}

// instancesOf returns those of a test, and of the tests that it is a part of.
func instancesOf(t *testing.T) (all []*instance) {
	launched.Lock()
	defer launched.Unlock()
	for owner, instances := range launched.byTest {
		if owner == t || strings.HasPrefix(t.Name(), owner.Name()+"/") {
			all = append(all, instances...)
		}
	}
	return all
}

func instanceAt(t *testing.T, addr string) *instance {
	all := instancesOf(t)
	if i := slices.IndexFunc(all, func(l *instance) bool { return l.addr == addr }); i >= 0 {
		return all[i]
	}
	return nil
}

// awaitFills waits for those of all the test's instances but one, which may be nil.
func awaitFills(t *testing.T, except *instance) {
	for _, l := range instancesOf(t) {
		if l != except {
			l.awaitFills()
		}
	}
}

// awaitFills gives up on an instance that is frozen or gone, or whose fills a test holds back.
func (l *instance) awaitFills() {
	if !l.mayBeFilling.Swap(false) {
		return
	}
	const limit = 2 * time.Second
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		response, err := (&http.Client{Timeout: limit}).Get("http://" + l.admin + "/metrics")
		if err != nil {
			return
		}
		page, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if strings.Contains(string(page), "\nlevee_fills_pending 0\n") {
			return
		}
	}
}

// Kill lets the fills end first.
func (l *instance) Kill() {
	l.awaitFills()
	l.Process.Kill()
}
