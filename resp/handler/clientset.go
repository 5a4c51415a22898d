package handler

import (
	"context"
	"slices"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/redis/cache"
	"levee/backend/redis/route"
	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

// maxScriptedSets bounds the time for which one command's review keeps Redis busy.
const maxScriptedSets = 128

// A setHandler has the values that a client stores under fill: client reviewed. If it can, it puts a script in
// the command's place, which stores and reviews atomically. That takes a client with Levee's user, and a Redis
// that is not sharded. Otherwise the command stays as it is, between a screening and a review of Levee's own.
type setHandler struct {
	scope
	// unreviewed has the commands that have run outside a script, or may have.
	unreviewed []*clientSets
}

// clientSets are the values that one command stores under such rules. The command has rules[i] for sets[i].
type clientSets struct {
	rules                []*guard.Rule
	sets                 []backend.ClientSet
	storing              command.Storing
	inScript, isFinished bool
}

// Prepare takes over those of c's writes that it is to review, and returns the others.
func (h *setHandler) Prepare(c *Call, writes []guard.Write) (others []guard.Write) {
	b := h.batch
	isFill := func(w guard.Write) bool {
		return w.Rule.ClientFill != nil && w.Rule.DB() == b.Login.DB && !w.Rule.Keys.RulesOut([]byte(w.Key))
	}
	first := slices.IndexFunc(writes, isFill)
	if first < 0 || b.NeedsAuth || b.Err != nil || (c.Queued && b.write.maySelect()) {
		return writes
	}
	storing, stores := c.Spec.Storing(c.Args)
	if !stores || b.rights.wouldRefuse(c, writes[first].Rule) {
		return writes
	}
	own, pairs := &clientSets{storing: storing}, storing.Pairs
	for _, w := range writes {
		if !isFill(w) {
			others = append(others, w)
			continue
		}
		for string(pairs[0]) != w.Key {
			pairs = pairs[2:]
		}
		set := w.Rule.ClientFill.Describe(w.Key, pairs[1], conditionOf(storing), storing.HasFixedExpiry)
		set.Connection = b.runs.connectionID()
		set.MustBeSent = c.Queued || storing.Done == "" || b.subscribedOnly()
		own.rules, own.sets, pairs = append(own.rules, w.Rule), append(own.sets, set), pairs[2:]
	}
	own.inScript = h.mayRunScript(c)
	c.sets = own
	return others
}

func conditionOf(s command.Storing) backend.SetCondition {
	switch {
	case s.MayNotStore:
		return backend.Maybe
	case s.IfMissing:
		return backend.IfMissing
	}
	return backend.Always
}

// mayRunScript is false for a tracking client too, which would track Levee's own keys.
func (h *setHandler) mayRunScript(c *Call) bool {
	b := h.batch
	isSmall := len(c.Raw) <= route.MaxBatch && len(c.Args) <= 1+2*maxScriptedSets
	return isSmall && !b.Tracking && !b.Route.Listening() && !h.redis.NeedsOneSlot() && h.redis.IsOwnUser(b.Login.Credentials)
}

// needsServer reports whether the command has to wait for Redis before it is sent.
func (s *clientSets) needsServer() bool {
	return s != nil && (!s.inScript || slices.ContainsFunc(s.rules, func(r *guard.Rule) bool { return r.ClientFill.UsesTags() }))
}

// A setPlace is one value of a command.
type setPlace struct {
	of *clientSets
	i  int
}

// eachRule passes the values of the commands to do, rule by rule, and keeps any changes that it makes to them.
func eachRule(commands []*clientSets, do func(*guard.ClientFill, []backend.ClientSet, []setPlace)) {
	if len(commands) == 0 {
		return
	}
	byRule := map[*guard.Rule][]setPlace{}
	for _, c := range commands {
		for i, rule := range c.rules {
			byRule[rule] = append(byRule[rule], setPlace{c, i})
		}
	}
	for rule, places := range byRule {
		sets := make([]backend.ClientSet, len(places))
		for i, p := range places {
			sets[i] = p.of.sets[p.i]
		}
		do(rule.ClientFill, sets, places)
		for i, p := range places {
			p.of.sets[p.i] = sets[i]
		}
	}
}

// beforeSend tags the batch's values, screens those that no script reviews, and gives each call its final form.
func (h *setHandler) beforeSend() {
	if h.commands(func(*clientSets) bool { return true }) == nil {
		return
	}
	ctx, dropped := h.health.UntilDown(), map[setPlace]bool{}
	eachRule(h.commands((*clientSets).needsServer), func(f *guard.ClientFill, sets []backend.ClientSet, _ []setPlace) { f.Tag(ctx, sets) })
	eachRule(h.toScreen(ctx), func(f *guard.ClientFill, sets []backend.ClientSet, places []setPlace) {
		for i, isDropped := range f.Screen(ctx, sets) {
			if isDropped {
				dropped[places[i]] = true
			}
		}
	})
	for i := range h.batch.Calls {
		switch c := &h.batch.Calls[i]; {
		case c.sets == nil:
		case c.sets.inScript:
			c.Raw = cache.ReviewedCommand(c.Args, keysOf(c), c.sets.sets)
		case len(dropped) > 0:
			leaveOut(c, dropped)
		}
	}
}

// toScreen returns the commands that no script reviews. A screening acts with Levee's rights, so for another user
// it needs Redis's word that the very command is allowed. Most need none, which saves that question.
func (h *setHandler) toScreen(ctx context.Context) []*clientSets {
	b, commands := h.batch, h.commands(func(s *clientSets) bool { return !s.inScript })
	if h.redis.IsOwnUser(b.Login.Credentials) {
		return commands
	}
	isNeeded := map[*clientSets]bool{}
	eachRule(commands, func(f *guard.ClientFill, sets []backend.ClientSet, places []setPlace) {
		for i, needs := range f.NeedScreening(ctx, sets) {
			isNeeded[places[i].of] = isNeeded[places[i].of] || needs
		}
	})
	var allowed []*clientSets
	for i := range b.Calls {
		if c := &b.Calls[i]; isNeeded[c.sets] && b.rights.require(c.Spec, c.Args) == nil {
			allowed = append(allowed, c.sets)
		}
	}
	return allowed
}

func (h *setHandler) commands(passes func(*clientSets) bool) (all []*clientSets) {
	for i := range h.batch.Calls {
		if s := h.batch.Calls[i].sets; s != nil && passes(s) {
			all = append(all, s)
		}
	}
	return all
}

func keysOf(c *Call) (keys [][]byte) {
	for i := range c.Spec.Keys(c.Args) {
		keys = append(keys, c.Args[i])
	}
	return keys
}

// leaveOut takes the dropped values out of c. If none is left, it answers c as if they had been stored.
func leaveOut(c *Call, dropped map[setPlace]bool) {
	all, keys := c.sets, map[string]bool{}
	for i, set := range all.sets {
		if dropped[setPlace{all, i}] {
			keys[set.Key] = true
			all.rules[i].Keys.Forget(set.Key)
		}
	}
	if len(keys) == 0 {
		return
	}
	c.sets = &clientSets{}
	for i, set := range all.sets {
		if !keys[set.Key] {
			c.sets.rules, c.sets.sets = append(c.sets.rules, all.rules[i]), append(c.sets.sets, set)
		}
	}
	args := [][]byte{c.Args[0]}
	for pair := range slices.Chunk(all.storing.Pairs, 2) {
		if !keys[string(pair[0])] {
			args = append(args, pair...)
		}
	}
	if len(args) == 1 {
		c.answer(wire.Frame(all.storing.Done))
		return
	}
	c.Args, c.Raw = args, wire.AppendCommand(nil, args...) // only an MSET has several
}

// Finish is called for each call that has run with values to review.
func (h *setHandler) Finish(c *Call) {
	s := c.sets
	s.isFinished = true
	for i, rule := range s.rules {
		rule.Keys.Forget(s.sets[i].Key)
	}
	switch {
	case c.Reply.IsError():
	case s.inScript:
		var results []backend.SetResult
		c.Reply, results = cache.ReadReviewed(c.Reply)
		for i, rule := range s.rules {
			rule.ClientFill.Note(s.sets[i:i+1], results[i:i+1])
		}
	default:
		h.unreviewed = append(h.unreviewed, s)
	}
}

// review comes before the client hears of the batch.
func (h *setHandler) review() {
	commands := h.unreviewed
	h.unreviewed = nil
	reviewAll(h.health.UntilDown, commands)
}

func reviewAll(newContext func() context.Context, commands []*clientSets) {
	eachRule(commands, func(f *guard.ClientFill, sets []backend.ClientSet, _ []setPlace) { f.Review(newContext(), sets) })
}

// end reviews, in the background, the values that Redis may have stored for a client that was then closed.
func (h *setHandler) end() {
	b := h.batch
	if !b.hasEffects || !b.Conn.Stopping() {
		return
	}
	isUnreviewed := func(s *clientSets) bool { return s != nil && !s.inScript && !s.isFinished }
	commands := h.commands(isUnreviewed)
	if b.Tx != nil {
		for _, step := range b.Tx.steps {
			if isUnreviewed(step.sets) && !slices.Contains(commands, step.sets) {
				commands = append(commands, step.sets)
			}
		}
	}
	if untilDown := h.health.UntilDown; commands != nil {
		go panics.Contain(func() { reviewAll(untilDown, commands) })
	}
}
