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

// NewRefusal leaves out any place in a script that an error reply names.
func NewRefusal(reply wire.Frame) Refusal {
	text, _, _ := strings.Cut(string(reply.Text()), " script: ")
	return Refusal(text)
}

// IsRefusal reports whether err is Redis's answer, rather than the lack of one.
func IsRefusal(err error) bool {
	_, is := errors.AsType[Refusal](err)
	return is
}

// IsPassing reports whether err is a refusal for a state that Redis is in just now.
func IsPassing(err error) bool {
	refusal, _ := errors.AsType[Refusal](err)
	code, _, _ := strings.Cut(string(refusal), " ")
	return slices.Contains([]string{"BUSY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "MISCONF", "OOM", "NOREPLICAS"}, code)
}

// ReplyError returns an error reply as a Refusal, unless Redis is only unable to
// answer just now.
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
