package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
	"levee/internal/databases"
)

// A Request is the arguments of levee init. Its tags define the command's flags.
type Request struct {
	Table string `placeholder:"TABLE" help:"The table that has a row for each key. Without it and --key, rules are discovered."`
	Key   string `placeholder:"PATTERN" help:"The keys, with column names in braces: cache:shop:{id}."`
	DB    int    `placeholder:"N" help:"The Redis database that holds the keys (0)."`

	Config   string `group:"To add to a file" placeholder:"FILE" help:"The configuration, which names the servers."`
	Database string `group:"To add to a file" placeholder:"NAME" help:"One under its databases, in place of that under mysql or postgres."`

	Servers Servers `embed:""`
}

// Init writes a configuration to out, or adds rules to the request's. If it fails it does neither.
func Init(ctx context.Context, request Request, out io.Writer) error {
	cfg, err := request.settings()
	if err != nil {
		return err
	}
	rules, notes, err := request.draftRules(ctx, cfg)
	if err != nil {
		return request.reword(err)
	}
	var lines []string
	if request.Config == "" {
		lines = append(request.Servers.lines(), rulesSection(rules)...)
	} else if lines, err = addToFile(request.Config, rules); err != nil {
		return err
	}
	_, err = out.Write(document(append(lines, notes...)))
	return err
}

// A proposal is a rule that init has written: a draft, or a clientDraft.
type proposal interface {
	rule() *config.Rule
	// lines returns the rule's settings, with comments.
	lines() []string
}

func rulesSection(rules []proposal) []string {
	if rules == nil {
		return []string{"rules: []"}
	}
	return section("rules", ruleItems(rules))
}

func ruleItems(rules []proposal) (lines []string) {
	for _, d := range rules {
		settings := d.lines()
		lines = slices.Concat(lines, indent("- ", settings[:1]), indent("  ", settings[1:]))
	}
	return lines
}

func (r Request) settings() (*config.Config, error) {
	switch {
	case (r.Table == "") != (r.Key == ""):
		return nil, errors.New("--table and --key go together; leave out both to have the rules discovered")
	case r.Config != "" && r.Servers != Servers{}:
		return nil, errors.New("--config names the servers and addresses itself; leave out the flags for those")
	case r.Config != "":
		return config.Load(r.Config)
	case r.Database != "":
		return nil, errors.New("--database names one under databases in a file; give --config too")
	case r.Servers.DSN == "":
		return nil, errors.New("--dsn: missing; give user:password@tcp(host:3306)/database or postgres://user:password@host/database, or a file to add to with --config")
	}
	cfg, err := config.Parse("init", document(r.Servers.lines()))
	if err != nil {
		return nil, r.reword(err)
	}
	return cfg, nil
}

func (r Request) draftRules(ctx context.Context, cfg *config.Config) (rules []proposal, notes []string, err error) {
	all := cfg.AllDatabases()
	i := slices.IndexFunc(all, func(m config.Database) bool { return m.Name == r.Database })
	if i < 0 {
		return nil, nil, fmt.Errorf("%s has no %s; add it, or name another database with --database", r.Config, config.DSNSettingOf(r.Database))
	}
	quiet := slog.New(slog.DiscardHandler) // levee check reports what these would log
	server, err := redis.Open(cfg.Redis, quiet)
	if err != nil {
		return nil, nil, err
	}
	defer server.Close()
	connecting, cancel := context.WithTimeout(ctx, cfg.Redis.Timeout)
	defer cancel()
	if err := server.Recognise(connecting); err != nil {
		return nil, nil, fmt.Errorf("connect to Redis; check the address and password in redis.url: %w", err)
	}
	settings := all[i]
	settings.Timeout = max(settings.Timeout, 5*time.Second)
	db, err := databases.Open(settings, quiet)
	if err != nil {
		return nil, nil, settings.Reword(err)
	}
	defer db.Close()
	testing, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	report, err := db.Preflight(testing, backend.Unlimited{})
	if err := cmp.Or(err, report.Err()); err != nil {
		return nil, nil, settings.Reword(err)
	}

	w := &drafter{server: server, db: db, settings: settings, redisDB: r.DB}
	w.claimRules(ctx, cfg.Rules)
	if r.Table == "" {
		return w.discover(ctx)
	}
	d, err := w.draftRule(ctx, r.Table, r.Key)
	return []proposal{d}, nil, err
}

var (
	draftPlace  = regexp.MustCompile(`(?m)^init:\d+: `)
	ruleSetting = regexp.MustCompile(`(?m)^(table|key|db): `)
	// The flag of redis.sentinel.tls.ca is --sentinel-ca.
	serverSetting = regexp.MustCompile(`\b(?:redis\.)?(redis|sentinel|mysql|postgres)\.(?:tls\.)?(ca|cert|key|master|addrs|username|password)\b`)
	ownAddress    = regexp.MustCompile(`(?m)^(listen|admin): `)
)

// reword makes an error name the flags that the user gave, in place of the settings made from them.
func (r Request) reword(err error) error {
	text := ruleSetting.ReplaceAllString(draftPlace.ReplaceAllString(explain(err), ""), "--$1: ")
	if r.Config == "" {
		text = ownAddress.ReplaceAllString(serverSetting.ReplaceAllString(text, "--$1-$2"), "--$1: ")
		text = strings.NewReplacer("redis.url", "--redis", "mysql.dsn", "--dsn", "postgres.dsn", "--dsn", "redis.tls", "--redis-ca, -cert or -key").Replace(text)
	}
	return errors.New(text)
}

// explain returns an error's text without the rule's name, which the user has not seen yet.
func explain(err error) string {
	if wrong, ok := errors.AsType[*backend.RuleError](err); ok {
		return wrong.Setting + ": " + wrong.Problem
	}
	return err.Error()
}
