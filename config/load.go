package config

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Load reads the configuration file at path.
func Load(path string) (*Config, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return Parse(path, data)
}

// Parse reads a configuration from YAML, taking ${VARIABLES} from the
// environment. Its error has a line for each mistake, in the form
// "name:line: setting: what to do", and never holds a password.
func Parse(name string, data []byte) (*Config, error) { return parse(name, data, readConfig) }

// ParseRule is Parse for a document that has the settings of one rule.
func ParseRule(name string, data []byte) (Rule, error) { return parse(name, data, readRule) }

func parse[T any](name string, data []byte, read func(*section) T) (result T, err error) {
	d := &document{anchors: map[string]anchor{}}
	if root := d.load(data); d.problems == nil {
		result = read(setting{node: root, document: d}.section())
	}
	return result, d.finish(name)
}

func readConfig(s *section) *Config {
	c := &Config{
		Listen:        read(s.get("listen"), "127.0.0.1:6380", parseListenOrSocket),
		Admin:         read(s.get("admin"), "127.0.0.1:9380", parseListen),
		ShutdownDelay: s.get("shutdown_delay").durationOrZero(0),
		Log:           readLog(s.get("log").section()),
		ProtectedMode: s.get("protected_mode").bool(true),
		MaxClients:    s.get("max_clients").int(10_000, 1),
		TLS:           readServerTLS(s.get("tls").section()),
		Redis:         readRedis(s.get("redis").section()),
		Databases:     readDatabases(s.get("databases")),
	}
	c.Rules = readRules(s.get("rules"), c.Databases)
	c.MainDatabase = readMainDatabase(s, slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.Database == "" }))
	if c.Admin == c.Listen && !strings.HasSuffix(c.Listen, ":0") {
		s.get("admin").failf("is the same address as listen; give each its own port")
	}
	return c
}

func readLog(s *section) Log {
	log := Log{IsJSON: oneOf(s.get("format"), "text", "json") == "json"}
	_ = log.Level.UnmarshalText([]byte(oneOf(s.get("level"), "info", "debug", "warn", "error"))) // slog has these four
	return log
}

func readRedis(s *section) Redis {
	r := Redis{URL: readRedisURL(s.get("url")), TLS: readClientTLS(s.get("tls").section())}
	r.Sentinel = readSentinel(s.get("sentinel").section())
	r.Timeout = s.get("timeout").duration(3 * time.Second)
	if r.TLS.Given() && !strings.HasPrefix(string(r.URL), "rediss:") {
		s.get("tls").failf("has no effect unless redis.url starts with rediss://")
	}
	return r
}

func readSentinel(s *section) Sentinel {
	c := Sentinel{
		Master: s.get("master").string(), Username: s.get("username").string(), Password: Secret(s.get("password").string()),
		TLS: readClientTLS(s.get("tls").section()),
	}
	for _, item := range s.get("addrs").list(`["10.0.0.1:26379", "10.0.0.2:26379"]`) {
		c.Addrs = append(c.Addrs, read(item, "", parseListen))
	}
	if c.Master != "" && c.Addrs == nil {
		s.get("addrs").failf("missing; list the sentinels as host:port")
	} else if c.Addrs != nil {
		s.get("master").required("give the name by which the sentinels know the primary")
	}
	return c
}

func readRedisURL(s setting) Secret {
	text, ok := s.expanded(escapeUserinfo)
	if !ok {
		return "redis://127.0.0.1:6379"
	}
	text = strings.TrimSpace(text)
	if err := checkRedisURL(text); err != nil {
		s.failf("%v", err)
	}
	return Secret(text)
}
