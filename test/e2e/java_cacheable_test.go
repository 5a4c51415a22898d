//go:build java

package e2e

import (
	"fmt"
	"testing"
)

func TestJavaCacheableKeepsItsObjectsUnderTheRuleFromInit(t *testing.T) {
	t.Parallel()
	f := newFramework(t, "shop::%d")
	for range 2 {
		f.apps = append(f.apps, startJavaProgram(t, "cacheable", f.db.JDBC(), f.replica.JDBC()))
	}
	f.apps[0].want("connect "+f.redis.server.Addr+" shared", "done")
	f.adopt(f.apps[0], replyBase64(javaNull))
	connect := func(connections string) {
		for i, app := range f.apps {
			app.want("connect "+f.levees[i].addr+" "+connections, "done")
		}
		// The first miss of each JVM loads many classes.
		for _, app := range f.apps {
			id := f.uncachedShop()
			app.want(fmt.Sprint("read ", id), frameworkShop(id))
		}
	}
	connect("shared")
	f.run(func() {
		// Threads that share a connection do not wait for each other, so only one thread in each JVM is sure to.
		f.wantOneComputation(1)
		t.Logf("20 threads on one JVM's shared connection: %d computations", f.stampede(f.apps[:1], 20))
		t.Logf("10 threads on each of two JVMs' shared connections: %d computations", f.stampede(f.apps, 10))
		for _, connections := range []string{"pooled", "own"} {
			connect(connections)
			t.Logf("10 threads in each of two JVMs, with %s connections: %d computations", connections, f.stampede(f.apps, 10))
		}
		connect("shared")
	})
}
