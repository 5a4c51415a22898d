//go:build clients

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A service reads products through a cache, with a real library's own code. Its arguments are
// IDs. It prints each one's object, or null, and then how many queries it has sent to MySQL.
type service struct {
	command []string
	// options are its driver's, and zone is that of its process.
	options, zone string
}

// A catalogue is the table product, and the keys under which a service caches it.
type catalogue struct {
	// key is the pattern, and idType the type of the column id.
	key, idType string
	// id spells the nth ID for a key, and literal is the format that makes SQL of that.
	id      func(n int) string
	literal string
}

func numbered(key string) catalogue {
	return catalogue{key: key, idType: "BIGINT", id: func(n int) string { return fmt.Sprint(n) }, literal: "%s"}
}

func withUUIDs(idType, literal string) catalogue {
	id := func(n int) string { return fmt.Sprintf("0190a3f%d-7c1e-7b52-9d4e-00ffa1b2c3d%[1]d", n) }
	return catalogue{key: "product:{id}", idType: idType, id: id, literal: literal}
}

// Products 1 to 3 are cached before init runs, with the absence of 8. Products 4 and 5 have
// values of kinds that init has not seen.
func (c catalogue) statements() []string {
	statements := []string{`CREATE TABLE product (id ` + c.idType + ` PRIMARY KEY, name VARCHAR(50) NOT NULL, note TEXT,
		price DECIMAL(10, 2) NOT NULL, discount DECIMAL(4, 3), views BIGINT UNSIGNED NOT NULL, stock INT, on_sale TINYINT(1) NOT NULL,
		attributes JSON, released_on DATE NOT NULL, created_at DATETIME NOT NULL, updated_at TIMESTAMP(3) NOT NULL, sold_out_at DATETIME(3))`}
	for i, row := range []string{
		`'Tea', 'loose', 12.50, 0.125, 1200, 40, 1, '{"size": "L", "tags": ["green", 2]}', '2023-11-05', '2024-01-01 08:00:00', '2024-01-02 09:30:00.120', NULL`,
		`'Rice', NULL, 3.00, NULL, 7, NULL, 0, NULL, '2024-06-30', '2024-07-01 23:59:59', '2024-07-02 00:00:01', '2024-08-01 12:00:00.500'`,
		`'Figs', 'dried', 0.99, 0.500, 31, 0, 1, '[]', '2024-02-29', '2024-03-15 12:00:00', '2024-03-16 01:02:03.004', NULL`,
		`'茶 <"&"> \\ 🍵', 'two\nlines', 99999999.99, 0, 18446744073709551615, -1, 0, '{"a": {"b": null}}', '1999-12-31', '2025-12-31 23:00:00',
			'2025-06-01 00:00:00.999', '2025-01-01 00:00:00'`,
		`'', '', -0.10, NULL, 9007199254740993, NULL, 2, NULL, '2030-07-01', '2030-07-01 00:00:00', '2030-01-01 00:00:00', NULL`,
	} {
		statements = append(statements, fmt.Sprintf("INSERT INTO product VALUES ("+c.literal+", %s)", c.id(i+1), row))
	}
	return statements
}

// read returns what the service prints for some products, and its number of queries.
func (s service) read(a *adopter, redisAddr string, c catalogue, products ...int) (objects []string, queries int) {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), patience)
	defer cancel()
	process := exec.CommandContext(ctx, s.command[0], s.command[1:]...)
	for _, n := range products {
		process.Args = append(process.Args, c.id(n))
	}
	process.WaitDelay = time.Second
	process.Env = append(os.Environ(), "REDIS_ADDR="+redisAddr, "OPTIONS="+s.options, "TZ="+s.zone, "MYSQL_DSN="+a.dsn,
		fmt.Sprintf("MYSQL_URL=mysql://%s:%s@%s/%[1]s", a.db.Name, a.db.Password, a.db.Server.Addr))
	out, err := process.CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err == nil {
		_, err = fmt.Sscanf(lines[len(lines)-1], "queries: %d", &queries)
	}
	if err != nil || len(lines) != len(products)+1 {
		a.t.Fatalf("%s: %v (make test-clients installs the clients)\n%s", process, err, out)
	}
	return lines[:len(products)], queries
}

// wantSameObjects has the service fill its cache, and Levee take that over under the rule
// that init writes. The service must not be able to tell.
func wantSameObjects(t *testing.T, s service, c catalogue) {
	t.Helper()
	a := newAdopter(t, c.statements()...)
	redis, all := a.redis.server, []int{1, 2, 3, 4, 5, 8, 9}
	s.read(a, redis.Addr, c, 1, 2, 3, 8)
	yaml := a.init(redis.URL(), "product", c.key)

	s.read(a, redis.Addr, c, all...)
	own, queries := s.read(a, redis.Addr, c, all...)
	if queries != 0 || !strings.Contains(own[0], "Tea") || own[len(own)-1] != "null" {
		t.Fatalf("from its own cache, the service read %q with %d queries", own, queries)
	}

	a.redis.configure(cmd("FLUSHALL"))
	levee := launch(t, strings.Replace(yaml, "mode: shadow", "mode: serve", 1), a.env...).ready()
	for _, read := range []string{"miss", "hit"} {
		served, queries := s.read(a, levee.addr, c, all...)
		if queries != 0 {
			t.Errorf("on each %s, the service sent %d queries of its own", read, queries)
		}
		for i := range own {
			if served[i] != own[i] {
				t.Errorf("product %d on a %s:\nfrom Levee:         %s\nfrom its own cache: %s", all[i], read, served[i], own[i])
			}
		}
	}
	if t.Failed() {
		t.Log(yaml)
	}
}

func TestRealClientMySQL2GetsTheSameObjectsUnderInitsRule(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, options, zone string
		catalogue           catalogue
	}{
		{"defaults", `{}`, "Asia/Shanghai", numbered("product:{id}")},
		{"binary UUIDs and big numbers", `{"binaryKey": true, "supportBigNumbers": true, "bigNumberStrings": true}`, "America/New_York",
			withUUIDs("BINARY(16)", "UNHEX(REPLACE('%s', '-', ''))")},
		{"text UUIDs and dates", `{"dateStrings": true, "decimalNumbers": true}`, "UTC", withUUIDs("CHAR(36)", "'%s'")},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			wantSameObjects(t, service{[]string{"node", "clients/mysql2.js"}, test.options, test.zone}, test.catalogue)
		})
	}
}

func TestRealClientGoZeroGetsTheSameObjectsUnderInitsRule(t *testing.T) {
	t.Parallel()
	// make test-clients builds it.
	program := filepath.Join("..", "..", "bin", "gozero")
	for name, options := range map[string]string{"UTC": "parseTime=true", "Shanghai": "parseTime=true&loc=Asia%2FShanghai"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantSameObjects(t, service{[]string{program}, options, "UTC"}, numbered("cache:product:id:{id}"))
		})
	}
}
