package route

import "levee/wire"

// NoSlot is the slot of a command without keys.
const NoSlot = -1

// An Op is a stateless command that Levee sends itself.
type Op struct {
	Command []byte
	Slot    int
	// NoRetry is set if the Op is not worth waiting for a slot that is moving.
	NoRetry bool

	// Reply is set unless Err is.
	Reply wire.Frame
	Err   error
}
