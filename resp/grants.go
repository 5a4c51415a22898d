package resp

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"levee/backend/relay"
	"levee/config"
	"levee/guard"
	"levee/resp/wire"
)

const (
	// renewInterval is the time between two questions to Redis about a login.
	renewInterval = 5 * time.Second
	// grantLife is how long Redis's last answer stands while Redis is away. A
	// login without clients is forgotten after as long.
	grantLife = time.Hour
	// refusalLife is longer than renewInterval, because a password that no
	// longer works lands in Redis's ACL LOG each time.
	refusalLife = 30 * time.Second
	// maxLogins bounds the logins that are remembered.
	maxLogins = 1024
)

// grants remember which logins Redis lets read whole rules, for when Redis
// cannot be asked.
type grants struct {
	added chan struct{}

	mu     sync.Mutex // guards logins and their fields
	logins map[relay.Login]*grant
}

type grant struct {
	used, asked time.Time
	reads       map[ruleRead]bool
}

// A ruleRead names a rule by its pattern, which outlasts a reload.
type ruleRead struct{ pattern, command string }

func readOf(rule *guard.Rule, command string) ruleRead {
	return ruleRead{rule.Config().Key.String(), command}
}

func grantKey(login relay.Login) relay.Login {
	return relay.Login{Credentials: login.Credentials, DB: login.DB}
}

// note asks for login's grants to be kept up.
func (gs *grants) note(login relay.Login) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if g := gs.logins[grantKey(login)]; g != nil {
		g.used = time.Now()
	} else if len(gs.logins) < maxLogins {
		gs.logins[grantKey(login)] = &grant{used: time.Now()}
		select {
		case gs.added <- struct{}{}:
		default:
		}
	}
}

// allow reports whether Redis lately let login read all of a rule's keys with
// the named command.
func (gs *grants) allow(login relay.Login, rule *guard.Rule, command string) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.logins[grantKey(login)]
	return g != nil && time.Since(g.asked) < grantLife && g.reads[readOf(rule, command)]
}

// know reports whether the credentials may read any rule of database db, or of
// any database if that is negative.
func (gs *grants) know(credentials relay.Credentials, db int) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for login, g := range gs.logins {
		if login.Credentials == credentials && (db < 0 || db == login.DB) && len(g.reads) > 0 && time.Since(g.asked) < grantLife {
			return true
		}
	}
	return false
}

func (gs *grants) count() (n int) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.logins {
		if len(g.reads) > 0 {
			n++
		}
	}
	return n
}

// due returns the logins to ask about.
func (gs *grants) due() []relay.Login {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	maps.DeleteFunc(gs.logins, func(_ relay.Login, g *grant) bool { return time.Since(g.used) > grantLife })
	var due []relay.Login
	for login, g := range gs.logins {
		if age := time.Since(g.asked); age > refusalLife || (age >= renewInterval && len(g.reads) > 0) {
			due = append(due, login)
		}
	}
	return due
}

func (s *Server) renewGrants() {
	for {
		for _, pool := range s.Store.Pools() {
			for _, login := range pool.Logins() {
				s.grants.note(login)
			}
		}
		for _, login := range s.grants.due() {
			if reads, err := s.readsOf(s.health.UntilSlow(), login); err == nil {
				s.grants.mu.Lock()
				s.grants.logins[login].reads, s.grants.logins[login].asked = reads, time.Now()
				s.grants.mu.Unlock()
			}
		}
		select {
		case <-s.grants.added:
		case <-time.After(renewInterval / 5):
		case <-s.ctx.Done():
			return
		}
	}
}

// readsOf returns the rules that login may read whole. The user's key patterns
// say which those can be, and Redis then judges a new connection's reads of one
// key of each.
func (s *Server) readsOf(ctx context.Context, login relay.Login) (map[ruleRead]bool, error) {
	user, err := s.Store.Pool().Try(ctx, s.Store.Credentials().Auth(), wire.AppendCommand(nil, "ACL", "GETUSER", cmp.Or(login.User, "default")))
	if err != nil {
		return nil, err
	}
	patterns := strings.Fields(string(user[1].Field("keys").Text()))
	var steps [][]byte
	if login.Given() {
		steps = append(steps, login.Auth())
	}
	if login.DB != 0 {
		steps = append(steps, wire.AppendCommand(nil, "SELECT", strconv.Itoa(login.DB)))
	}
	preamble := len(steps)
	var asked []ruleRead
	for _, r := range s.Guard.Rules() {
		for _, name := range []string{"get", "mget", "getex"} {
			if r.DB() == login.DB && slices.ContainsFunc(patterns, func(p string) bool { return coversRule(p, r) }) {
				asked = append(asked, readOf(r, name))
				steps = append(steps, wire.AppendCommand(nil, name, r.KeyOf([]byte(config.ReservedPrefix))))
			}
		}
	}
	reads := map[ruleRead]bool{}
	if asked == nil {
		return reads, nil
	}
	replies, err := s.Store.Pool().Try(ctx, steps...)
	if err != nil || slices.ContainsFunc(replies[:preamble], isRefusal) {
		return reads, err
	}
	for i, read := range asked {
		if !isRefusal(replies[preamble+i]) {
			reads[read] = true
		}
	}
	return reads, nil
}

// coversRule reports whether an ACL pattern, such as %R~cache:*, lets its user
// read every key of a rule. It knows only those with plain text around one *.
func coversRule(pattern string, r *guard.Rule) bool {
	rights, glob, _ := strings.Cut(pattern, "~")
	before, after, hasStar := strings.Cut(glob, "*")
	key := r.Config().Key
	return rights != "%W" && hasStar && !strings.ContainsAny(before+after, `*?[\`) &&
		strings.HasPrefix(key.Prefix(), before) && strings.HasSuffix(key.Suffix(), after)
}

// isRefusal reports whether Redis turned a command down for who sent it. Other
// errors, such as LOADING, come only after the ACLs have passed it.
func isRefusal(reply wire.Frame) bool {
	return slices.ContainsFunc([]string{"-NOAUTH", "-NOPERM", "-WRONGPASS", "-ERR"}, reply.HasPrefix)
}
