package session

import (
	"errors"

	"levee/backend/panics"
	"levee/backend/redis/relay"
	"levee/resp/handler"
)

// maxCopied is the most of a batch's replies that are copied for the client in one
// piece. The reader of a shared connection has other clients to serve.
const maxCopied = 256 << 10

// arrived takes the batch's replies. It runs on the reader of Redis's connection,
// so it answers the client only if that needs no wait.
func (s *Session) arrived(err error) {
	s.meter.answered(&s.services.Metrics, err)
	if !panics.Contain(s.afterSend) {
		s.Abort()
	}
	if err == nil && (s.passOn() || s.finishAtOnce()) {
		s.done <- struct{}{}
		return
	}
	s.output.holdPushes()
	go func() {
		defer func() { s.done <- struct{}{} }()
		defer s.Recover()
		s.finish(err)
		s.output.releasePushes()
	}()
}

// passOn writes the replies as Redis sent them, and reports false if they need work.
func (s *Session) passOn() bool {
	defer s.Recover()
	x := &s.client.Batch.Request.Exchange
	if x.Answered() == 0 || len(x.Replies) > maxCopied || !s.handlers.PassOn() {
		return false
	}
	s.output.write(x.Replies)
	s.retire()
	return true
}

// finishAtOnce reports false if the replies need more than rewriting.
func (s *Session) finishAtOnce() bool {
	defer s.Recover()
	if !s.handlers.FinishesAtOnce() {
		return false
	}
	s.finish(nil)
	return true
}

// finish has the handlers follow the replies in order and resolve the misses, and
// then answers. err is for the calls that have no reply.
func (s *Session) finish(err error) {
	s.client.Batch.Request.Distribute(err)
	if errors.Is(err, relay.ErrTooLarge) {
		s.abortFor(err)
	}
	if err != nil && s.client.Route.Failed() {
		s.Stop()
	}
	calls := s.handlers.Salvage()
	for i := range calls {
		s.handlers.Finish(&calls[i])
	}
	s.handlers.Complete()
	s.writeReplies(calls)
	s.retire()
}

func (s *Session) writeReplies(calls []handler.Call) {
	out := make([]byte, 0, min(len(s.client.Batch.Request.Exchange.Replies), maxCopied))
	for i := range calls {
		c := &calls[i]
		out = append(out, c.Pushes...)
		switch {
		case c.Muted:
		case c.Pieces != nil:
			for _, piece := range c.Pieces {
				out = s.output.appendPaced(out, piece)
			}
		case len(c.Reply) > maxCopied:
			s.output.write(out)
			s.output.write(c.Reply)
			out = out[:0]
		default:
			out = append(out, c.Reply...)
		}
	}
	s.output.write(out)
}

func (s *Session) retire() {
	b := s.client.Batch
	s.client.Batch = nil
	s.client.Route.Release(s.client.InTransaction())
	b.Recycle()
}

// exchangeClient is a Session, as the connection that has its batch sees it.
type exchangeClient struct{ *Session }

// Spill passes on the first replies of a batch, so that a pipeline of large values
// is not held in memory whole.
func (s exchangeClient) Spill() bool {
	defer s.Recover()
	if !s.handlers.PassOn() {
		return false
	}
	s.handlers.AfterSend()
	s.output.write(s.client.Batch.Request.Exchange.Replies)
	s.client.Batch.DropAnswered()
	return true
}

func (s exchangeClient) CanServeOffline() bool {
	calls := s.client.Batch.Calls
	for i := range calls {
		if calls[i].Raw != nil && !s.handlers.CanServeOffline(&calls[i]) {
			return false
		}
	}
	return !s.client.Route.HasOwnConn()
}
