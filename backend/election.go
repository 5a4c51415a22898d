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

	// Lead does the same for the job of invalidating a rule's keys, and a ttl of zero
	// gives that up. The leader's progress, unless it is empty, replaces the saved
	// one if that is still known. Lead returns the progress that is saved afterwards.
	Lead(ctx context.Context, rule RuleID, ttl time.Duration, known, progress string) (leads bool, saved string, err error)
	// WasFollowed reports whether any definition of a rule has ever had a leader.
	WasFollowed(ctx context.Context, db int, rule string) (bool, error)
	// Sweeps adds an instance's report to a rule's record, and gives it any sweep that is
	// owed, unless another instance has that. Both it and Lead work while Redis is full.
	Sweeps(ctx context.Context, rule RuleID, report SweepReport) (SweepRecord, error)
}

// A RuleID names one definition of a rule. Only the instances that have the same share a
// leader, a saved position and a sweeper. Those of a definition that no longer runs are
// forgotten once another does.
type RuleID struct {
	DB   int
	Name string
	// Definition has letters and digits.
	Definition string
}

// Off is the Definition of a rule in shadow or bypass, which never sweeps.
const Off = "off"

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

// A SweepReport is what an instance has to say about a rule's sweeps.
//
// The record asks for an UrgentSweep by itself after any break in what the instances know:
// another definition comes or goes, a server is new, or nobody has served the rule.
type SweepReport struct {
	// Alive is how long the instance counts as running, and keeps its sweep, without another report.
	Alive time.Duration
	Asks  Urgency
	// Met, unless it is 0, is what Asked was when a sweep began that has now ended. It
	// counts only if that sweep is still the instance's.
	Met int

	// Servers changes whenever Redis or the database restarts or is replaced, and is empty
	// while that is unknown. LastServers is the last that the instance has reported, if any.
	Servers, LastServers string
	// First is set for an instance's first report, and WasOff if it has run without the rule.
	First, WasOff bool
	// CatchesUp is set if the log makes up for a time when no instance was running.
	CatchesUp bool
}

// A SweepRecord counts the requests for a sweep. Each is for all of a rule's definitions, and
// each definition meets it by itself.
type SweepRecord struct {
	// Asked is the number of the last request, and Urgent that of the last urgent one. Met is
	// that of the last which the instance's definition has met.
	Asked, Urgent, Met int
	// Mine is set if the instance is to sweep.
	Mine bool
	// Break describes the one that this report has shown, or is empty.
	Break string
}
