package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/mysql"
	"levee/backend/store"
	"levee/config"
)

// A checker tests one configuration. redis and db are nil unless they answer.
type checker struct {
	checklist
	cfg   *config.Config
	redis *store.Store
	db    *mysql.DB
	bound []boundRule
}

// Check prints a checklist for cfg, and returns an error if any item failed.
func Check(ctx context.Context, cfg *config.Config, out io.Writer) error {
	c := &checker{checklist: checklist{out: out}, cfg: cfg}
	log := slog.New(logged{&c.checklist})
	step := func(title string, run func(context.Context)) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		c.section(title)
		run(ctx)
	}

	redis, err := store.Open(cfg.Redis, log)
	if err != nil {
		return err
	}
	defer redis.Close()
	step("Redis", func(ctx context.Context) { c.checkRedis(ctx, redis) })
	if cfg.MySQL.DSN == "" {
		return c.verdict()
	}
	db, err := mysql.Open(cfg.MySQL, log)
	if err != nil {
		return err
	}
	defer db.Close()
	if step("MySQL", func(ctx context.Context) { c.checkMySQL(ctx, db) }); c.db == nil {
		return c.verdict()
	}
	for i := range cfg.Rules {
		step("Rule "+cfg.Rules[i].Name, func(ctx context.Context) { c.checkRule(ctx, &cfg.Rules[i]) })
	}
	if len(c.bound) > 0 {
		step("Binlog", c.checkBinlog)
	}
	return c.verdict()
}

func (c *checker) checkRedis(ctx context.Context, redis *store.Store) {
	hello, err := greet(ctx, redis, c.cfg.Redis.Timeout)
	if err != nil {
		c.fail("cannot connect: "+err.Error(), "start Redis, or correct the address, user and password in redis.url")
		return
	}
	c.redis = redis
	version := string(hello.Field("version").Text())
	if olderThan(version, 7, 0) {
		c.fail("Redis "+version+" is too old", "upgrade to 7.0 or later")
	} else {
		c.pass("connected to Redis %s (%s)", version, hello.Field("mode").Text())
	}
	if _, err := ask(ctx, redis, redis.Pool(), 0, "COMMAND"); err != nil {
		c.fail("cannot read the command table: "+err.Error(), c.grant("+command"))
	}
	if len(c.cfg.Rules) == 0 {
		return
	}
	if redis.Cluster() == nil && string(hello.Field("role").Text()) != "master" {
		c.fail("this Redis is a replica, which takes no fills", "point redis.url at the primary")
	}
	policy, err := redis.EvictionPolicy(ctx)
	behind := slices.ContainsFunc(c.cfg.Rules, func(r config.Rule) bool { return r.Write == config.WriteBehind })
	switch {
	case err != nil && behind:
		c.fail(err.Error(), c.grant("+info"))
	case err != nil:
		c.warn(err.Error(), c.grant("+info"))
	case behind && strings.HasPrefix(policy, "allkeys"):
		c.fail("the eviction policy "+policy+" can drop writes that wait for MySQL", "set maxmemory-policy to noeviction or volatile-lru")
	default:
		c.pass("the eviction policy %s suits these rules", policy)
	}
}

func (c *checker) redisUser() string { return cmp.Or(c.redis.Credentials().User, "default") }

func (c *checker) grant(rights string) string {
	return "run ACL SETUSER " + c.redisUser() + " " + rights
}

// olderThan reports whether a version such as 10.11.6-MariaDB precedes major.minor.
func olderThan(version string, major, minor int) bool {
	var numbers []int
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return slices.Compare(numbers, []int{major, minor}) < 0
}

func (c *checker) checkMySQL(ctx context.Context, db *mysql.DB) {
	st, err := db.Standing(ctx, unlimited{})
	if err != nil {
		c.fail(err.Error(), "start MySQL, or correct mysql.dsn")
		return
	}
	c.db = db
	c.pass("connected to %s as %s", st.Version, st.User)
	if olderThan(st.Version, 8, 4) || strings.Contains(st.Version, "MariaDB") && olderThan(st.Version, 10, 11) {
		c.warn("Levee is not tested with this version", "upgrade to MySQL 8.4 or MariaDB 10.11, or later")
	}
	const toPrimary = "point mysql.dsn at the primary"
	switch {
	case st.Replica && st.ReadOnly:
		c.fail("the server is a replica: it shows none of the primary's row locks, so old rows can be cached", toPrimary)
	case st.Replica:
		c.warn("the server replicates from another, and shows no row locks of writes that are made there", toPrimary)
	case st.ReadOnly:
		c.warn("the server is read-only, as replicas are; a replica shows none of the primary's row locks", toPrimary)
	case st.RoleHidden:
		c.pass("the server is writable, as a primary is (this user may not ask whether it replicates)")
	default:
		c.pass("the server is a primary")
	}
	if c.cfg.MySQL.MaxConns >= st.MaxConnections {
		c.warn(fmt.Sprintf("Levee may take all of the server's %d connections", st.MaxConnections), "lower mysql.max_conns, or raise max_connections")
	}
}

func (c *checker) checkBinlog(ctx context.Context) {
	if c.cfg.MySQL.Binlog == config.BinlogNever {
		c.pass("not followed, as mysql.binlog says: the application deletes the keys of changed rows")
		return
	}
	err := c.tryBinlog(ctx)
	if err == nil {
		c.pass("can be followed: a changed row invalidates its key")
		return
	}
	problem, fix := err.Error(), "check that the server takes replication connections"
	if refusal, ok := errors.AsType[*backend.LogError](err); ok {
		problem, fix = refusal.Reason, refusal.Fix
	}
	if c.cfg.MySQL.Binlog == config.BinlogRequired {
		c.fail(problem, fix)
	} else {
		c.warn(problem+", so a changed row stays cached until its key is deleted or expires", fix)
	}
}

func (c *checker) tryBinlog(ctx context.Context) error {
	if c.cfg.MySQL.MaxConns < 3 {
		return &backend.LogError{Reason: "the binlog needs a connection of its own", Fix: "raise mysql.max_conns to 3"}
	}
	var rules []config.Rule
	for _, b := range c.bound {
		rules = append(rules, *b.Rule)
	}
	stream, err := c.db.Follow(ctx, unlimited{}, rules, backend.Position{})
	if err == nil {
		stream.Close()
	}
	return err
}
