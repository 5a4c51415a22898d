package redis

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

// A Call is one run of a script.
type Call struct {
	Keys, Args []string
	// Op is set by Eval, and has the result. An error reply is a Refusal.
	route.Op
}

// Eval makes the calls as Levee, in one round trip. If NeedsOneSlot, the keys of each
// must be of one slot.
//
// Scripts have connections of their own, so that one which Redis holds back, as
// under CLIENT PAUSE, keeps no client's read waiting.
func (s *Server) Eval(ctx context.Context, db int, script wire.Script, calls ...*Call) {
	s.eval(ctx, db, "EVALSHA", script.SHA, calls)
	// These did not run, so it is safe to send them again.
	forgotten := slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return !c.Reply.HasPrefix("-NOSCRIPT") })
	s.eval(ctx, db, "EVAL", script.Source, forgotten)
}

func (s *Server) eval(ctx context.Context, db int, verb, script string, calls []*Call) {
	ops := make([]*route.Op, len(calls))
	for i, c := range calls {
		command := wire.AppendJoined(nil, []string{verb, script, strconv.Itoa(len(c.Keys))}, c.Keys, c.Args)
		// Several keys cannot be used together while their slot moves.
		c.Op = route.Op{Command: command, Slot: route.NoSlot, NoRetry: len(c.Keys) > 1}
		if len(c.Keys) > 0 {
			c.Slot = slot.Of(c.Keys[0])
		}
		ops[i] = &c.Op
	}
	s.Run(ctx, db, ops)
	for _, c := range calls {
		if c.Reply.IsError() && c.spansSlots() && bytes.Contains(bytes.ToLower(c.Reply), []byte("slot")) {
			s.refusesSlots.Store(true)
		}
	}
}

func (c *Call) spansSlots() bool {
	return slices.ContainsFunc(c.Keys, func(key string) bool { return slot.Of(key) != slot.Of(c.Keys[0]) })
}

// NeedsOneSlot reports whether a script's keys must all be of one slot. That holds in a cluster,
// and for a sharded Redis behind one address, such as Redis Enterprise.
func (s *Server) NeedsOneSlot() bool { return s.Upstream().IsSharded() || s.refusesSlots.Load() }

// TryScript runs a script that does nothing on the keys, both by its source and by its digest.
// If Redis refuses that for keys of several slots, NeedsOneSlot is true from then on.
func (s *Server) TryScript(ctx context.Context, db int, keys ...string) error {
	script, call := wire.ScriptOf("return #KEYS"), &Call{Keys: keys}
	s.eval(ctx, db, "EVAL", script.Source, []*Call{call})
	if call.Err == nil {
		s.Eval(ctx, db, script, call)
	}
	if call.Err == nil && call.Reply.Int() != len(keys) {
		call.Err = Refusal("the reply is not the script's")
	}
	if IsRefusal(call.Err) && call.spansSlots() && !IsPassing(call.Err) {
		s.refusesSlots.Store(true)
	}
	return call.Err
}

// Run sends commands on the connections of the scripts. An error reply sets Err too.
func (s *Server) Run(ctx context.Context, db int, ops []*route.Op) {
	login := s.Login(db)
	login.ForScripts = true
	s.Upstream().Run(ctx, login, ops)
	for _, op := range ops {
		if op.Reply.IsError() {
			op.Err = NewRefusal(op.Reply)
		}
	}
}
