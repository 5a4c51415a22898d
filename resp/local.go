package resp

import (
	"bytes"
	"time"

	"github.com/tidwall/redcon"

	"levee/guard"
	"levee/resp/command"
)

func (s *session) reader(spec *command.Spec) guard.Reader {
	return guard.Reader{User: s.login.User, Password: s.login.Password, Command: spec.Name, Revocations: s.batch.revocations}
}

// answerLocally answers a GET or MGET from the local cache, if that has all its
// keys and nothing that the client has done needs Redis to see the read.
func (s *session) answerLocally(b *batch, c *call) bool {
	if !c.rule.HasLocal() || c.spec.Writes || b.mutates || b.locked || b.err != nil || c.queued || c.muted ||
		s.tracking || s.watching || b.place != command.Shared || (s.link != nil && s.link.Listening()) || (c.spec.Name == "get" && len(c.Args) != 2) {
		return false
	}
	if b.now.IsZero() {
		b.now = time.Now()
	}
	reader, reply, keys := s.reader(c.spec), b.early, c.keys()
	if c.spec.Name == "mget" {
		reply = redcon.AppendArray(reply, len(keys))
	}
	for _, key := range keys {
		rule := s.ruleOf(c, key)
		if rule == nil || !rule.HasLocal() || len(reply) > maxInlineReplies {
			return false
		}
		value, ok := rule.Local(key, &reader, b.now)
		if !ok {
			return false
		}
		reply = redcon.AppendBulk(reply, value)
	}
	switch own := reply[len(b.early):]; {
	case len(b.calls) == 1:
		b.early, b.calls = reply, b.calls[:0]
	case len(own) > maxBatch:
		return false
	default:
		b.size += len(own)
		b.answer(c, bytes.Clone(own))
	}
	for _, key := range keys {
		s.ruleOf(c, key).LocalHit(key)
	}
	*c = call{spec: c.spec, reply: c.reply}
	return true
}

// forgetWritten drops the local copies of what b has changed. That comes after
// Redis has run the writes and before the client hears so.
func (s *session) forgetWritten(b *batch) {
	if b.sweeps {
		s.server.Guard.ForgetAll()
	}
	for i := 0; b.voids && i < len(b.calls); i++ {
		for _, w := range b.calls[i].writes {
			w.Rule.Forget(w.Key)
		}
	}
}
