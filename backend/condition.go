package backend

// A Condition is the health of a server or a rule, in words for whoever is on call.
type Condition struct {
	Level Level
	// State is a word or two, such as "down". Why says what that means, or what to do.
	State, Why string
	// Cause may be nil. Unlike State and Why, it can name hosts, users and keys.
	Cause error
}

// A Level says how bad a Condition is.
type Level string

// The levels, from the best.
const (
	Well Level = "well"
	// Unused is for what is not set up, and so is neither healthy nor in trouble.
	Unused   Level = "unused"
	Degraded Level = "degraded"
	Failed   Level = "failed"
)

// IsTrouble reports whether anybody should look.
func (c Condition) IsTrouble() bool { return c.Level == Degraded || c.Level == Failed }
