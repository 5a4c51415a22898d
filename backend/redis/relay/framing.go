package relay

import (
	"sync/atomic"

	"levee/wire"
)

// An Effect marks a command that breaks the rule of one reply per command.
// Such a command is alone in its Exchange, on a Link that has an Owner.
type Effect struct {
	Kind EffectKind
	// Verb is the lower-case name of a Subscription command, and Channels is
	// the number that it names.
	Verb     string
	Channels int
}

// EffectKind says what a command does to the stream of replies.
type EffectKind int

// The kinds of Effect.
const (
	NoEffect EffectKind = iota
	// Subscription is confirmed once per channel. The last confirmation is its
	// reply, and the others are pushes.
	Subscription
	// Monitor turns on a feed of status lines.
	Monitor
	// Reset ends subscriptions and monitoring.
	Reset
)

// framing tells replies from the frames that Redis sends of its own accord.
type framing struct {
	channels, patterns, shards int
	monitoring                 bool
	// listening is whether such frames can come. It is the only field that the Owner reads.
	listening atomic.Bool
}

// Listening reports whether the Link is subscribed or monitoring.
func (l *Link) Listening() bool { return l.framing.listening.Load() }

// answers reports whether frame is the reply to x's next command.
func (f *framing) answers(x *Exchange, frame wire.Frame) bool {
	subscribed := f.channels+f.patterns+f.shards > 0
	if frame[0] == '>' || (frame[0] == '*' && !x.RESP3 && (subscribed || x.Effect.Kind == Subscription)) {
		switch verb, left := f.notice(frame); {
		case x.Effect.Kind == Subscription && verb == x.Effect.Verb:
			x.Effect.Channels--
			return x.Effect.Channels == 0 || (x.Effect.Channels < 0 && left == 0)
		case frame[0] == '>' || verb != "pong":
			return false
		}
	}
	switch {
	case f.monitoring && frame[0] == '+' && '0' <= frame[1] && frame[1] <= '9':
		return false
	case frame.IsError():
	case x.Effect.Kind == Monitor:
		f.monitoring = true
		f.listening.Store(true)
	case x.Effect.Kind == Reset:
		f.channels, f.patterns, f.shards, f.monitoring = 0, 0, 0, false
		f.listening.Store(false)
	}
	return true
}

// notice updates the counts of subscriptions from a confirmation. It returns the frame's first word, and how many
// subscriptions of that kind are left.
func (f *framing) notice(frame wire.Frame) (verb string, left int) {
	var count int
	for i, element := range frame.All() {
		switch i {
		case 0:
			verb = string(element.Text())
		case 2:
			count = element.Int()
		}
	}
	switch verb {
	case "subscribe", "unsubscribe":
		f.channels = count - f.patterns
		left = f.channels
	case "psubscribe", "punsubscribe":
		f.patterns = count - f.channels
		left = f.patterns
	case "ssubscribe", "sunsubscribe":
		f.shards = count
		left = f.shards
	}
	f.listening.Store(f.monitoring || f.channels+f.patterns+f.shards > 0)
	return verb, left
}
