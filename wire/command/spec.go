// Package command knows what each Redis command means for a relay: where it
// may run, which keys it names and which of them it may change. A command
// that it does not know is assumed to do anything.
package command

import (
	"slices"
	"strings"
)

// A Spec describes one command or subcommand.
type Spec struct {
	// Name is in lower case, as in "get" and "client|setname".
	Name  string
	Role  Role
	Place Place
	// Blocks is set if the reply may take for ever.
	Blocks bool
	// Writes is set if the command may change data.
	Writes bool
	// Global is set if the command may see or change keys that it does not name.
	Global bool
	// ChangesAnyKey is set if the command may change any key.
	ChangesAnyKey bool
	// RunsScript is set if the command runs the user's own code.
	RunsScript bool
	// Native is set for a Filter command that the server has itself.
	Native bool
	// ReadsCollection is set if the command only reads hashes, lists, sets or sorted sets.
	ReadsCollection bool
	// Read is set if the Role is Read.
	Read *Reading

	// arity is as in the reply to COMMAND. asRead is the Spec of a write that may only read.
	arity       int
	asRead      *Spec
	keys        []keySpec
	subcommands map[string]*Spec
}

// Place says which connections to Redis a command can run on.
type Place int

// The places, from the least demanding.
const (
	// Shared commands neither block nor leave state on the connection.
	Shared Place = iota
	// Borrowed commands need a connection of their own while they last.
	Borrowed
	// Pinned commands tie the client to its connection, if they succeed.
	Pinned
)

// Role singles out the commands that Levee has to understand.
type Role int

// The roles.
const (
	// Plain commands have no role. Their writes still void leases, and their reads of collections still read through.
	Plain Role = iota
	// Read commands read through, as their Reading says.
	Read
	// Report commands describe the server, with addresses that clients follow.
	Report
	// Clients commands list the server's clients, or name one of them.
	Clients
	// Filter commands are the BF.* that Levee offers on any Redis.
	Filter
	// Access commands may change who Redis lets in, and what they may do.
	Access

	Multi
	Exec
	Discard
	Watch
	Unwatch
	// Setting commands change state that Levee keeps for the client.
	Setting
	// Subscription commands start or end subscriptions.
	Subscription
	Monitor
	// Opaque commands turn the connection over to another protocol.
	Opaque
	// Wait commands wait for the connection's writes to spread.
	Wait
	Tracking
	Pause
	// Rescue commands work while a script keeps Redis busy.
	Rescue
	// Control commands are Levee's own.
	Control
	Quit
	// HTTP commands are the lines of a web request, sent by mistake or by malice.
	HTTP
)

// Takes reports whether Redis accepts the given number of arguments, the command's name included.
func (s *Spec) Takes(args int) bool { return args == s.arity || (s.arity <= 0 && args >= -s.arity) }

// IsKnown reports whether Redis lists the command.
func (s *Spec) IsKnown() bool { return s.Name != "" }

// IsOrdinary reports whether Levee looks at the command's reply only for misses.
func (s *Spec) IsOrdinary() bool { return (s.Role == Plain || s.Role == Read) && s.Place != Pinned }

// IsAboutData reports whether the command leaves the connection's state alone, so that later commands mean
// the same if it fails.
func (s *Spec) IsAboutData() bool {
	switch s.Role {
	case Plain, Read, Report, Clients, Filter, Access:
		return true
	}
	return false
}

// MayTakeLong reports whether Redis may go on answering others while the command has no
// reply. Besides those that block, that holds for some work on a whole server, such as
// FLUSHALL, and for anything that Levee does not know.
func (s *Spec) MayTakeLong() bool {
	return s.Blocks || s.Place == Pinned || (s.Place == Borrowed && (s.Role == Plain || s.Role == Rescue))
}

// ControlsTransaction reports whether the command begins or ends a transaction or a WATCH.
func (s *Spec) ControlsTransaction() bool {
	switch s.Role {
	case Multi, Exec, Discard, Watch, Unwatch:
		return true
	}
	return false
}

// StandsAlone reports whether the command must be sent by itself: because it may
// block, or changes how the commands after it are understood.
func (s *Spec) StandsAlone() bool { return s.Blocks || (!s.IsAboutData() && !s.ControlsTransaction()) }

// LetsNextOverlap reports whether the next command can be dealt with before this one has its
// reply: it neither blocks, nor changes what Levee knows of the client or of its rights.
func (s *Spec) LetsNextOverlap() bool {
	switch s.Role {
	case Plain, Read, Report, Filter, Multi, Exec:
		return !s.Blocks
	}
	return false
}

// MaySeeAMiss reports whether the command could notice that an earlier miss of its keys has not been
// filled yet. A command that reads through could not.
func (s *Spec) MaySeeAMiss() bool {
	return s.Writes || (s.Role != Read && s.Role != Filter && !s.ReadsCollection)
}

// SeesAnyKey is like Global, but trusts a script to name its keys, and is false for the commands that are
// known to see no key. A transaction sees only what its commands do.
func (s *Spec) SeesAnyKey(args [][]byte) bool {
	if s.RunsScript {
		return len(args) > 2 && string(args[2]) == "0"
	}
	return s.Role == Control || (s.Global && s.IsAboutData() && !slices.Contains([]string{"publish", "time", "script|load", "script|exists"}, s.Name))
}

// RunsBeforeAuth reports whether the command is dealt with whether or not its client
// has logged in.
func (s *Spec) RunsBeforeAuth() bool { return s.Role == Setting || s.Role == Quit || s.Role == HTTP }

// controlCommands are the names of those whose Role is Control.
const controlCommands = "levee.warm levee.dead levee.retry levee.discard levee.explain levee.stats levee.rebuild levee.sweep levee.help"

// traits are the facts about some commands that Redis's own flags do not show.
type traits struct {
	role  Role
	place Place
	names string // separated by spaces
}

func knownTraits(name string) (traits, bool) {
	if Readings()[name] != nil {
		return traits{Read, Shared, name}, true
	}
	for _, known := range []traits{
		{Report, Shared, "info role"},
		{Clients, Borrowed, "client|list client|kill client|unblock"},
		{Clients, Pinned, "client|id client|info"},
		{Access, Borrowed, "acl|setuser acl|deluser acl|load config|set"},
		{Multi, Borrowed, "multi"},
		{Watch, Borrowed, "watch"},
		// These three have something to end only on a connection that is already
		// the client's own.
		{Exec, Shared, "exec"},
		{Discard, Shared, "discard"},
		{Unwatch, Shared, "unwatch"},
		{Setting, Borrowed, "auth hello select reset client|setname client|getname client|setinfo client|reply client|maint_notifications"},
		{Subscription, Borrowed, "subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe"},
		{Monitor, Borrowed, "monitor"},
		{Opaque, Pinned, "sync psync replconf script|debug"},
		{Wait, Pinned, "wait waitaof"},
		{Tracking, Pinned, "client|tracking"},
		{Pause, Borrowed, "client|pause client|unpause"},
		{Rescue, Borrowed, "script|kill function|kill function|stats shutdown"},
		{Control, Shared, controlCommands},
		{Quit, Shared, "quit"},
		{HTTP, Shared, "post host:"},
		{Plain, Shared, "ping echo time dbsize scan randomkey publish spublish lastsave lolwut"},
		{Plain, Shared, "script|load script|exists config|get acl|whoami cluster|nodes cluster|info cluster|slots cluster|shards"},
		{Plain, Borrowed, "keys flushall flushdb swapdb migrate save bgsave bgrewriteaof debug client|help client|trackinginfo client|getredir"},
	} {
		if slices.Contains(strings.Fields(known.names), name) {
			return known, true
		}
	}
	return traits{}, false
}

// containerPlace is the place of the subcommands that knownTraits leaves out.
func containerPlace(container string) Place {
	switch container {
	case "command", "pubsub":
		return Shared
	case "acl", "config", "function", "script", "slowlog", "latency", "memory", "module", "cluster":
		return Borrowed
	}
	return Pinned
}

// isScript reports whether a command runs the user's own code, and whether
// that code may write.
func isScript(name string) (script, writes bool) {
	switch name {
	case "eval", "evalsha", "fcall":
		return true, true
	case "eval_ro", "evalsha_ro", "fcall_ro":
		return true, false
	}
	return false, false
}
