//go:build java

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	goyaml "github.com/goccy/go-yaml"

	"levee/test/testserver"
)

const exampleDir = "../../examples/spring-boot"

// A shopService is the running example.
type shopService struct {
	t   *testing.T
	url string
}

const notFound = "404 "

func startShopService(t *testing.T, profile, redis, jdbc string) (shopService, *testserver.Process) {
	t.Helper()
	process, _ := startJava(t, exampleDir+"/target/shop.jar", "--server.port=0", "--spring.profiles.active="+profile,
		"--spring.data.redis.url=redis://"+redis, "--spring.datasource.url="+jdbc)
	port, err := process.WaitForLog(`Tomcat started on port (\d+) `)
	check(t, err)
	return shopService{t, "http://127.0.0.1:" + port[1]}, process
}

// get returns the status and the body.
func (s shopService) get(path string) string {
	s.t.Helper()
	response, err := (&http.Client{Timeout: patience}).Get(s.url + path)
	check(s.t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	check(s.t, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

// pages returns the answers for the list, and for each kind of row with these IDs.
func (s shopService) pages(ids ...int) map[string]string {
	s.t.Helper()
	pages := map[string]string{"/shop-types": s.get("/shop-types")}
	for _, kind := range []string{"shops", "products", "customers"} {
		for _, id := range ids {
			path := fmt.Sprintf("/%s/%d", kind, id)
			pages[path] = s.get(path)
		}
	}
	return pages
}

func (s shopService) wantPages(pages map[string]string) {
	s.t.Helper()
	for path, want := range pages {
		if got := s.get(path); got != want {
			s.t.Errorf("%s:\n got %s\nwant %s", path, got, want)
		}
	}
}

func (s shopService) await(path, phrase string) {
	s.t.Helper()
	eventually(s.t, path+" has "+phrase, func() bool { return strings.Contains(s.get(path), phrase) })
}

// exampleRules are the arguments of init that the example's README gives.
func exampleRules() [][]string {
	return [][]string{
		{"--table", "shop", "--key", "shop::{id}"},
		{"--table", "product", "--key", "cache:product:{id}"},
		{"--table", "customer", "--key", "customer:{id}"},
		{"--table", "shop_type", "--key", "cache:shop-types"},
	}
}

// initExample has init write the first rule, and add the others to that file.
func (a *adopter) initExample() string {
	a.t.Helper()
	rules, file := exampleRules(), filepath.Join(a.t.TempDir(), "levee.yaml")
	check(a.t, os.WriteFile(file, []byte(a.init(a.redis.server.URL(), rules[0][1], rules[0][3])), 0o600))
	for _, rule := range rules[1:] {
		if out, errs, status := a.run(append([]string{"init", "--config", file}, rule...)...); status != 0 {
			a.t.Fatalf("init %s exited with %d: %s%s", rule, status, out, errs)
		}
	}
	yaml, err := os.ReadFile(file)
	check(a.t, err)
	return string(yaml)
}

// wantExampleRules checks that the example's levee.yaml has the rules that init wrote, in serve mode.
func wantExampleRules(t *testing.T, written string) {
	t.Helper()
	kept, err := os.ReadFile(exampleDir + "/levee.yaml")
	check(t, err)
	rules := func(yaml string) (file struct{ Rules []map[string]any }) {
		check(t, goyaml.Unmarshal([]byte(yaml), &file))
		return file
	}
	if !reflect.DeepEqual(rules(string(kept)), rules(serving(written))) {
		t.Errorf("the example's levee.yaml does not have the rules that init wrote:\n%s", written)
	}
}

func TestJavaExampleAdoptsLeveeWithNoHandEdits(t *testing.T) {
	t.Parallel()
	schema, err := os.ReadFile(exampleDir + "/schema.sql")
	check(t, err)
	a := newAdopter(t, string(schema))
	a.mayReplicate()

	// The service fills its own cache. Row 4 is taken out of it, so that init never sees that one.
	service, process := startShopService(t, "default", a.redis.server.Addr, a.db.JDBC())
	pages := service.pages(1, 2, 3, 4, 404)
	wantPhrases(t, pages["/shops/3"], `200 {"id":3,"name":"堤岸茶馆",`)
	wantPhrases(t, pages["/products/404"], notFound)
	service.wantPages(pages)
	process.Kill()
	a.redis.dial().want(cmd("DEL shop::4 cache:product:4 customer:4"), integer(3))

	yaml := a.initExample()
	wantExampleRules(t, yaml)
	a.check(yaml, 0, "0 failures, 0 warnings")

	levee := launch(t, yaml, a.env...).ready()
	service, process = startShopService(t, "default", levee.addr, a.db.JDBC())
	for _, rule := range exampleRules() {
		audits := func(result string) int {
			return levee.metric(fmt.Sprintf(`levee_audits_total{result=%q,rule=%q}`, result, rule[1]))
		}
		eventually(t, "shadow has compared a hit of "+rule[1], func() bool {
			service.wantPages(pages)
			return t.Failed() || audits("same") > 0
		})
		if n := audits("differs"); n != 0 {
			t.Errorf("shadow found %d differences in %s", n, rule[1])
		}
	}

	// The same code, with its cache gone, asks MySQL only for a missing hash, which has no marker.
	levee.reload(serving(yaml), "msg=reloaded")
	levee.dial().want(cmd("FLUSHALL"), ok)
	sql := a.meter()
	service.wantPages(pages)
	own := sql.statements().Matching(`FROM \w+ (WHERE id = \d+|ORDER BY sort)$`)
	if !slices.Equal(own, testserver.Statements{"SELECT * FROM customer WHERE id = 404"}) {
		t.Errorf("the service sent %q", own)
	}
	process.Kill()

	// What is left of the code needs no database at all.
	service, _ = startShopService(t, "levee", levee.addr, "jdbc:mysql://127.0.0.1:"+testserver.FreePort(t)+"/none")
	service.wantPages(pages)
	wantChangesToShow(a.stack, service)
	if strings.Contains(levee.Log(), "level=WARN") {
		t.Error("Levee logged a warning")
	}
}

// wantChangesToShow changes cached rows, and tells neither the service nor Levee.
func wantChangesToShow(s *stack, service shopService) {
	s.t.Helper()
	s.exec(`UPDATE shop SET is_open = 0, avg_price = 7.10 WHERE id = 1; UPDATE product SET note = 'Sliced' WHERE id = 2;
		UPDATE customer SET points = 121, city = NULL WHERE id = 1; UPDATE shop_type SET sort = 5 WHERE id = 2`)
	service.await("/shops/1", `"avgPrice":7.10,"open":false`)
	service.await("/products/2", `"note":"Sliced"`)
	service.await("/customers/1", `"city":null,"points":121`)
	service.await("/shop-types", `[{"id":2,"name":"Noodle bars","sort":5},{"id":3,`)

	s.exec(`INSERT INTO shop VALUES (404, 'Found', 1, NULL, 1, 1, '2025-01-01 00:00:00');
		INSERT INTO product VALUES (404, 404, 'Found', NULL, 1, '2025-01-01 00:00:00');
		INSERT INTO customer VALUES (404, 'Found', NULL, 0, ''); INSERT INTO shop_type VALUES (404, 'Found', 99)`)
	for _, path := range []string{"/shops/404", "/products/404", "/customers/404", "/shop-types"} {
		service.await(path, `"Found"`)
	}

	s.exec("DELETE FROM shop WHERE id = 3; DELETE FROM product WHERE id = 3; DELETE FROM customer WHERE id = 3; DELETE FROM shop_type")
	for _, path := range []string{"/shops/3", "/products/3", "/customers/3"} {
		service.await(path, notFound)
	}
	service.await("/shop-types", "200 []")
}

func TestJavaExampleStartsWithOneCommand(t *testing.T) {
	t.Parallel()
	launcher := filepath.Join(t.TempDir(), "example")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", launcher, "levee/test/example").CombinedOutput(); err != nil {
		t.Fatalf("build the launcher: %v\n%s", err, out)
	}
	process, err := testserver.StartProcess(exec.Command(launcher, "-dir", exampleDir, "-levee", binary))
	check(t, err)
	t.Cleanup(process.Kill)
	url, err := process.WaitForLog(`Service +(\S+)\n`)
	check(t, err)

	service := shopService{t, url[1]}
	service.wantPages(map[string]string{
		"/shops/2":      `200 {"id":2,"name":"Weir Noodles","typeId":2,"openHours":null,"avgPrice":12.00,"open":false,"createdAt":"2024-03-11T17:45:30"}`,
		"/shops/404":    notFound,
		"/products/3":   `200 {"id":3,"shopId":2,"title":"Beef noodles","note":"Hot","cents":1125,"updatedAt":"2024-04-18T19:05:40"}`,
		"/products/404": notFound,
		"/customers/1":  `200 {"id":1,"nickName":"early-bird","city":"Leeds","points":120}`,
		"/shop-types":   `200 [{"id":3,"name":"Tea houses","sort":10},{"id":1,"name":"Bakeries","sort":20},{"id":2,"name":"Noodle bars","sort":30}]`,
	})
	process.Signal(syscall.SIGINT)
	if status := process.Wait(); status != 0 {
		t.Errorf("the exit status is %d, want 0:\n%s", status, process.Log())
	}
}
