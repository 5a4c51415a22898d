package access

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/redis/relay"
	"levee/guard"
	"levee/guard/queue"
)

const (
	// renewInterval is the time between two questions to Redis about a login.
	renewInterval = 5 * time.Second
	// renewPause is the least time between two such questions, for a login whose grant is revoked.
	renewPause = 20 * time.Millisecond
	// grantLife is how long Redis's last answer is used while Redis is unavailable. A
	// login without clients is forgotten after as long.
	grantLife = time.Hour
	// refusalLife is how long a refusal is remembered. It is longer than renewInterval, because a password that no
	// longer works lands in Redis's ACL LOG each time.
	refusalLife = 30 * time.Second
	// maxLogins bounds the logins that are remembered.
	maxLogins = 1024
)

// RuleGrants remember which logins Redis lets read whole rules, for when Redis
// cannot be asked.
type RuleGrants struct {
	changed queue.Signal // is sent when a login has become due

	mu     sync.Mutex // guards the maps, and the fields of each grant
	logins map[relay.Login]*grant
	// revocations counts, for each user who has logged in, the times that the
	// user may have lost a right.
	revocations map[string]*atomic.Int64
}

type grant struct {
	used, asked time.Time
	reads       map[rulePermission]bool
	// revocations is the user's count when Redis was asked, and asking is set
	// until it has answered.
	revocations int64
	asking      bool
}

func newGrants() *RuleGrants {
	return &RuleGrants{changed: queue.NewSignal(), logins: map[relay.Login]*grant{}, revocations: map[string]*atomic.Int64{}}
}

// AnyDB stands for every database.
const AnyDB = -1

// A rulePermission is a command on a rule's keys. It names the rule by its pattern, which stays the same across a reload.
type rulePermission struct{ pattern, command string }

func readOf(rule *guard.Rule, command string) rulePermission {
	return rulePermission{rule.Config().Key.String(), command}
}

func grantKey(login relay.Login) relay.Login {
	return relay.Login{Credentials: relay.Credentials{User: login.User, Password: login.Password}, DB: login.DB}
}

// RevocationsOf returns the counter of a user's revocations. The user must have logged in.
func (gs *RuleGrants) RevocationsOf(user string) *atomic.Int64 {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return gs.counter(user)
}

func (gs *RuleGrants) counter(user string) *atomic.Int64 {
	if gs.revocations[user] == nil {
		gs.revocations[user] = new(atomic.Int64)
	}
	return gs.revocations[user]
}

// Revoke drops every cached permission of the chosen users. That includes an answer which is on its way:
//
//	A: asks whether u may read; Redis allows it
//	B: deletes u, and revokes
//	A: stores that answer, under the count from before the revocation
func (gs *RuleGrants) Revoke(chosen func(user string) bool) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for user, count := range gs.revocations {
		if chosen(user) {
			count.Add(1)
		}
	}
	gs.changed.Send()
}

// RevokeLogin is called when Redis has refused credentials. A wrong guess at a password revokes nothing.
func (gs *RuleGrants) RevokeLogin(credentials relay.Credentials) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for login, g := range gs.logins {
		if login.Credentials == credentials && (g.asking || gs.isValid(login, g)) {
			gs.counter(login.Name()).Add(1)
			gs.changed.Send()
		}
	}
}

func (gs *RuleGrants) isRevoked(login relay.Login, g *grant) bool {
	return g.revocations != gs.counter(login.Name()).Load()
}

// isValid reports whether g still allows any read.
func (gs *RuleGrants) isValid(login relay.Login, g *grant) bool {
	return len(g.reads) > 0 && time.Since(g.asked) < grantLife && !gs.isRevoked(login, g)
}

// Note asks the Checker to keep login's grants up to date.
func (gs *RuleGrants) Note(login relay.Login) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if g := gs.logins[grantKey(login)]; g != nil {
		g.used = time.Now()
	} else if len(gs.logins) < maxLogins {
		gs.logins[grantKey(login)] = &grant{used: time.Now()}
		gs.changed.Send()
	}
}

// Allows reports whether Redis lately let login read all of a rule's keys with
// the named command.
func (gs *RuleGrants) Allows(login relay.Login, rule *guard.Rule, command string) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.logins[grantKey(login)]
	return g != nil && gs.isValid(login, g) && g.reads[readOf(rule, command)]
}

// Knows reports whether the credentials may read any rule of database db.
func (gs *RuleGrants) Knows(credentials relay.Credentials, db int) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for login, g := range gs.logins {
		if login.Credentials == credentials && (db == AnyDB || db == login.DB) && gs.isValid(login, g) {
			return true
		}
	}
	return false
}

// Count returns how many logins may read any rule.
func (gs *RuleGrants) Count() (n int) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for login, g := range gs.logins {
		if gs.isValid(login, g) {
			n++
		}
	}
	return n
}

// due returns the logins to ask about.
func (gs *RuleGrants) due() []relay.Login {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	maps.DeleteFunc(gs.logins, func(_ relay.Login, g *grant) bool { return time.Since(g.used) > grantLife })
	var due []relay.Login
	for login, g := range gs.logins {
		age := time.Since(g.asked)
		if age > refusalLife || (age >= renewInterval && len(g.reads) > 0) || gs.isRevoked(login, g) {
			due = append(due, login)
		}
	}
	return due
}

// renew replaces a due login's grant with the reads that ask returns, unless Redis is silent.
func (gs *RuleGrants) renew(login relay.Login, ask func() (map[rulePermission]bool, error)) {
	gs.mu.Lock()
	g, revocations := gs.logins[login], gs.counter(login.Name()).Load()
	g.asking = true
	gs.mu.Unlock()

	reads, err := ask()

	gs.mu.Lock()
	defer gs.mu.Unlock()
	g.asking = false
	if !relay.IsSilence(err) {
		g.reads, g.asked, g.revocations = reads, time.Now(), revocations
	}
}
