package route

import (
	"context"
	"fmt"
	"sync"

	"levee/backend/redis/relay"
	"levee/wire"
	"levee/wire/command"
)

// Options are what every Route is made from.
type Options struct {
	Owner Owner
	// Number is unique to the client, and not 0. It spreads the clients over the shared connections.
	Number int
	Pause  *Pause
}

// Single is the Route to one server. All the requests that are under way are on one
// connection, so one that needs another waits until they are answered.
type Single struct {
	Options
	home func() *relay.Pool
	// Sharing is used only by the calls that must not overlap.
	Sharing Sharing

	mu     sync.Mutex // guards the rest
	login  relay.Login
	labels relay.Labels
	group  *relay.Group // nil until it is needed
	// busy is the connection that has the requests under way, or nil.
	busy *relay.Link

	// link is the client's own connection, or nil.
	link *relay.Link
	// hadConnState is set if link was kept after the last request.
	hadConnState bool
	// pinned is set if link has state that Levee can neither end nor replay.
	pinned bool
	// notReusable is set if link must not go to another client.
	notReusable bool

	// wroteElsewhere is set if the client has written on any connection but link.
	wroteElsewhere bool
}

var _ Route = (*Single)(nil)

// NewSingle returns the Route to the server whose connections home returns.
func NewSingle(options Options, home func() *relay.Pool) *Single {
	return &Single{Options: options, home: home, Sharing: Sharing{pause: options.Pause}}
}

// Refusal implements Route. One server offers every command.
func (*Single) Refusal(*Command) error { return nil }

// StandsAlone implements Route.
func (*Single) StandsAlone(*command.Spec) bool { return false }

// CanSend implements Route. A connection that is no longer usable gets no more requests.
func (s *Single) CanSend(r *Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.busy {
	case nil:
		return true
	case s.link:
		return s.hadConnState || s.link.IsUsable()
	}
	return s.link == nil && s.Sharing.AllowsMore(r) && s.join().Shared(s.Number) == s.busy
}

// Send implements Route.
func (s *Single) Send(r *Request) (hangUp func()) {
	r.fillExchange()
	s.mu.Lock()
	r.Exchange.Sender, r.Exchange.RESP3, r.Exchange.Effect = s.Number, s.login.RESP3, effectOf(r.Commands[0])
	s.wroteElsewhere = s.wroteElsewhere || (r.mayWrite && !s.pinned && !r.NeedsAuth)
	if s.busy == nil {
		s.busy = s.linkFor(r)
	}
	s.Sharing.NoteSent(r)
	link := s.busy
	if r.mayBlock && link == s.link {
		hangUp = func() { link.HangUp(s.Owner) }
	}
	s.mu.Unlock()
	link.Send(&r.Exchange)
	return hangUp
}

// effectOf says how a command breaks the rule of one reply per command. Such a command is alone in its
// request.
func effectOf(c *Command) relay.Effect {
	switch {
	case c.Reply != nil:
	case c.Spec.Role == command.Subscription:
		return relay.Effect{Kind: relay.Subscription, Verb: c.Spec.Name, Channels: len(c.Args) - 1}
	case c.Spec.Role == command.Monitor:
		return relay.Effect{Kind: relay.Monitor}
	case c.Spec.Name == "reset":
		return relay.Effect{Kind: relay.Reset}
	}
	return relay.Effect{}
}

func (s *Single) linkFor(r *Request) *relay.Link {
	switch {
	case s.link != nil:
	case r.NeedsAuth:
		// The other connections without credentials may predate the password.
		s.open(s.home(), s.login)
	case s.Sharing.Allows(r):
		return s.join().Shared(s.Number)
	case r.Commands[0].Spec.Role == command.Rescue:
		// SELECT fails while a script is busy, and these commands need none.
		s.open(s.home(), relay.Login{Credentials: s.login.Credentials, RESP3: s.login.RESP3})
	default:
		s.borrow()
	}
	return s.link
}

// Open gives the client a new connection, which is never reused for another client.
func (s *Single) Open(pool *relay.Pool, login relay.Login) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open(pool, login)
}

func (s *Single) open(pool *relay.Pool, login relay.Login) {
	s.link, s.notReusable = pool.Open(login), true
	s.link.Own(s.Owner)
}

func (s *Single) borrow() {
	if s.group != nil && s.group.Pool() != s.home() {
		s.leave()
	}
	s.link = s.join().Borrow(s.Owner)
	s.link.Label(s.labels)
}

// Join returns the connections of all the clients that have this one's login.
func (s *Single) Join() *relay.Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.join()
}

func (s *Single) join() *relay.Group {
	if s.group == nil {
		s.group = s.home().Join(s.login)
	}
	return s.group
}

func (s *Single) leave() {
	if s.group != nil {
		s.group.Leave()
		s.group = nil
	}
}

// Ran implements Route.
func (s *Single) Ran(c *Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ran := !c.Reply.IsError()
	if s.link != nil {
		s.pinned = s.pinned || (ran && c.Spec.Place == command.Pinned)
		// Even a HELLO that fails may have changed the user.
		s.notReusable = s.notReusable || c.Spec.Role == command.Setting
	}
	if c.Spec.Role == command.Pause && c.Reply.HasPrefix("+OK") {
		s.Pause.follow(c.Args)
	}
}

// Failed implements Route.
func (s *Single) Failed() (lostState bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discard()
	return s.hadConnState || s.pinned
}

// Answered implements Route.
func (s *Single) Answered(r *Request) { s.Sharing.noteAnswered(r) }

// Release implements Route.
func (s *Single) Release(inTransaction bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy = nil
	switch {
	case s.link == nil || s.pinned || inTransaction || s.link.Listening():
	case s.notReusable:
		s.discard()
	default:
		s.group.Return(s.link)
		s.link = nil
	}
	s.hadConnState = s.link != nil
}

func (s *Single) discard() {
	if s.link != nil {
		s.link.Own(nil)
		s.link.Close()
		s.link, s.notReusable = nil, false
	}
}

// Login returns the client's login.
func (s *Single) Login() relay.Login {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.login
}

// SetLogin implements Route.
func (s *Single) SetLogin(login relay.Login, labels relay.Labels) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if login != s.login {
		s.leave()
	}
	s.login, s.labels = login, labels
}

// Reset implements Route. Redis has ended all that the client had.
func (*Single) Reset() {}

// Connect implements Route. The client then keeps its access if its password
// changes, as in Redis.
func (s *Single) Connect() error {
	if s.HasOwnConn() {
		return nil
	}
	return s.Join().Connect(s.Number)
}

// HasOwnConn implements Route.
func (s *Single) HasOwnConn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link != nil
}

// Listening implements Route.
func (s *Single) Listening() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link != nil && s.link.Listening()
}

// NoteWrite implements Route.
func (s *Single) NoteWrite() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wroteElsewhere = true
}

// CoverWrites implements Route. WAIT waits only for writes on its own connection, so this sends one write
// there, which follows all the client's others. It writes as Levee's user, because the client may have no
// key to spare.
func (s *Single) CoverWrites(ctx context.Context) error {
	link, steps := s.pinForCover()
	if link == nil {
		return nil
	}
	replies, err := link.DoAll(ctx, steps...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !replies[len(steps)-1].HasPrefix("+OK") {
		err = relay.ErrRefused
	}
	if err != nil {
		// The connection may still have Levee's rights.
		s.discard()
		s.Owner.Lost()
		return err
	}
	if write := replies[len(steps)-2]; write.IsError() {
		return fmt.Errorf("cannot wait for earlier writes: %s", write.Text())
	}
	s.wroteElsewhere = false
	return nil
}

// pinForCover returns the client's own connection and what to send there, or nil if there is no need.
func (s *Single) pinForCover() (link *relay.Link, steps [][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.wroteElsewhere {
		return nil, nil
	}
	own := s.home().Own()
	steps = [][]byte{own.Auth(), wire.AppendCommand(nil, "SET", "levee:wait", "", "PX", "1"), s.login.Auth()}
	switch {
	case s.link != nil:
	case own.AsConnected:
		// No AUTH leads to the user of Levee's certificate.
		s.open(s.home(), relay.Login{Credentials: own, DB: s.login.DB, RESP3: s.login.RESP3})
		s.link.Label(s.labels)
		steps = steps[1:]
	default:
		s.borrow()
	}
	s.pinned = true
	return s.link, steps
}

// Stream implements Route.
func (s *Single) Stream(raw []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link == nil {
		s.open(s.home(), s.login)
	}
	s.link.Stream(raw)
}

// Close implements Route.
func (s *Single) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discard()
	s.leave()
}
