package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/wire"
)

// A Refusal is an error reply from Redis.
type Refusal = backend.Refusal

// NewRefusal returns an error reply as an error, without the position in a script that Redis appends.
func NewRefusal(reply wire.Frame) Refusal {
	text, _, _ := strings.Cut(string(reply.Text()), " script: ")
	return Refusal(text)
}

// IsRefusal reports whether err is Redis's answer, rather than the lack of one.
func IsRefusal(err error) bool {
	_, is := errors.AsType[Refusal](err)
	return is
}

// IsPassing reports whether err is a refusal for a temporary state of Redis, such as BUSY or OOM.
func IsPassing(err error) bool {
	return HasCode(err, "BUSY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "MISCONF", "OOM", "NOREPLICAS")
}

// HasCode reports whether err is a Refusal whose first word is one of the codes.
func HasCode(err error, codes ...string) bool {
	refusal, _ := errors.AsType[Refusal](err)
	code, _, _ := strings.Cut(string(refusal), " ")
	return slices.Contains(codes, code)
}

// ReplyError returns an error reply as a Refusal, and nil for any other reply. BUSY and LOADING count as
// relay.ErrUnreachable.
func ReplyError(reply wire.Frame) error {
	switch {
	case reply.HasPrefix("-BUSY "), reply.HasPrefix("-LOADING "):
		return fmt.Errorf("%w: %s", relay.ErrUnreachable, reply.Text())
	case reply.IsError():
		return NewRefusal(reply)
	}
	return nil
}

// Ask runs one command. An error reply comes with its ReplyError.
func Ask(ctx context.Context, link *relay.Link, args ...string) (wire.Frame, error) {
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, args...))
	if err != nil {
		return nil, err
	}
	return replies[0], ReplyError(replies[0])
}
