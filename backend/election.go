package backend

import (
	"context"
	"time"
)

// An Elector gives a job to one instance at a time. The instance that has it keeps
// it by claiming it again before ttl has passed.
type Elector interface {
	// TakeTurn claims or keeps a job for ttl, unless another instance has it.
	TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error)

	// Lead does the same for the job of invalidating keys as a log says, and a ttl of zero
	// gives that up. The leader's progress, unless it is empty, replaces the saved
	// one if that is still known.
	Lead(ctx context.Context, id LeadID, ttl time.Duration, known, progress string) (LeadRecord, error)
	// WasFollowed reports whether a log has ever had a leader.
	WasFollowed(ctx context.Context, db int, log string) (bool, error)

	// Beat says that an instance is running, adds its reports to the rules' records, and gives it
	// the sweeps that are owed, unless another instance has them. Both it and Lead work while Redis is full.
	Beat(ctx context.Context, db int, beat Heartbeat) (BeatReply, error)
	// HasRules reports whether any instance has sent a Heartbeat.
	HasRules(ctx context.Context, db int) (bool, error)
	// Proof returns the Facts that any SweepReport has had for some Settings or a Login, or "".
	Proof(ctx context.Context, db int, settings string) (facts string, err error)
}

// A LeadID names the rules of one Redis database that follow one log. Only the instances that
// have the same share a leader and a saved position. Those of rules that no longer run are
// forgotten once others do.
type LeadID struct {
	DB  int
	Log string
	// Rules is a digest, in letters and digits.
	Rules string
}

// A LeadRecord is the result of a claim.
type LeadRecord struct {
	Leads bool
	// Saved is the progress afterwards. If that is empty, Others has the log's progress for other rules, in order.
	Saved  string
	Others []string
}

// A RuleSet has the definition of each of an instance's rules in one Redis database, by name.
// A definition has letters and digits.
type RuleSet map[string]string

// Off is the definition of a rule in shadow or bypass, which never sweeps.
const Off = "off"

// A Heartbeat is what an instance says twice a second, for all its rules at once.
type Heartbeat struct {
	Rules RuleSet
	// Alive is how long the instance counts as running, and keeps its sweeps, without another.
	Alive time.Duration
	// Roster and Version are those of the last reply.
	Roster  string
	Version int
	// Reports leaves out the rules of which there is nothing new to say.
	Reports []SweepReport
}

// A BeatReply is the answer to a Heartbeat.
type BeatReply struct {
	// Roster changes whenever a RuleSet comes or stops. It is never empty.
	Roster string
	// IsRefused is set if the Heartbeat had another, and has changed nothing. Sets then has all that
	// are known. A Heartbeat that is accepted makes the record forget those that have stopped.
	IsRefused bool
	Sets      []RuleSetState

	// Version changes with any record. Records has those of the instance's rules, by name. It is
	// nil if the Heartbeat had the same Version, and no reports.
	Version int
	Records map[string]SweepRecord
}

// A RuleSetState says whether any instance still runs with a RuleSet.
type RuleSetState struct {
	Rules      RuleSet
	HasStopped bool
}

// Urgency says whether readers wait for a sweep.
type Urgency int

// The urgencies, from the least.
const (
	NoSweep Urgency = iota
	// A BackgroundSweep holds up no hit.
	BackgroundSweep
	// Until an UrgentSweep has ended, each key is compared before it is read.
	UrgentSweep
)

// A SweepReport is what an instance has to say about one rule, which need not be its own.
type SweepReport struct {
	Rule string
	Asks Urgency
	// Break describes one in what the instances know, or is empty. It asks for an UrgentSweep,
	// unless the rule is new to the record.
	Break string
	// Servers changes whenever Redis or the database restarts or is replaced, which is a break too. It is
	// empty while that is unknown. LastServers is the last that the instance has reported, if any.
	Servers, LastServers string

	// CanSweep is set if the instance would take a sweep that is owed.
	CanSweep bool
	// Met, unless it is 0, is what Asked was when a sweep began that has now ended. It
	// counts only if that sweep is still the instance's.
	Met   int
	Proof Proof
}

// A Proof says that a rule has worked. The zero value says nothing.
type Proof struct {
	// Settings is a digest of the rule's, and Facts is whatever is to be remembered.
	Settings, Facts string
	// Login is a digest of the one that it has worked with. The Facts for that are "1".
	Login string
}

// A SweepRecord counts the requests for a sweep. Each is for all of a rule's definitions, and
// each definition meets it by itself.
type SweepRecord struct {
	// Asked is the number of the last request, and Urgent that of the last urgent one. Met is
	// that of the last which the instance's definition has met.
	Asked, Urgent, Met int
	// Mine is set if the instance is to sweep.
	Mine bool
	// Break describes the one that this Heartbeat has shown, or is empty.
	Break string
}
