// Package miss carries a missed key from the client's goroutine through the workers,
// and its answer back. Every miss has an answer by its deadline, whatever becomes
// of the workers, and a failure is never mistaken for absence.
package miss

// Outcome is how a guarded read ended.
type Outcome int

// The outcomes, which label levee_reads_total, and their number.
const (
	// Failed is a miss that could not be resolved.
	Failed Outcome = iota
	// Hit is a value from Redis.
	Hit
	// Loaded is a value from the database.
	Loaded
	// Absent is a row that a load did not find, now or earlier.
	Absent
	// Rejected is an ID that the checks or the index ruled out.
	Rejected
	// Local is a value from this process's memory.
	Local
	// Computed is a nil that leaves the value to the application.
	Computed
	Outcomes
)

func (o Outcome) String() string {
	return [Outcomes]string{"error", "hit", "loaded", "absent", "rejected", "local", "computed"}[o]
}

// An Answer is what to tell the client about a miss.
type Answer struct {
	Outcome Outcome
	// Value is the reply if Found is set. Several answers may share it.
	Value []byte
	Found bool
	Err   error
	// Stored is set if Redis is known to hold Value now.
	Stored bool
}
