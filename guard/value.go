package guard

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/compare"
)

// result returns what to answer for a loaded row, and what to cache.
func (r *Rule) result(row backend.Row) (Answer, backend.Fill) {
	if row.Err != nil {
		return Answer{Err: row.Err}, backend.Fill{}
	}
	answer, fill := Answer{Outcome: Absent}, backend.Fill{Kind: backend.FillNoRow, TTL: r.config.Absent.TTL}
	if row.Valueless {
		fill.Kind = backend.FillNoValue
	}
	if row.Found {
		// Jitter keeps keys that were loaded together from expiring together.
		ttl := r.config.TTL + time.Duration(rand.Float64()*r.config.Jitter*float64(r.config.TTL))
		value := wrap(r.config.Value.Envelope, row.Value, time.Now().Add(ttl))
		answer, fill = Answer{Outcome: Loaded, Value: value, Found: true}, backend.Fill{Kind: backend.FillRow, Value: value, TTL: ttl}
	}
	if row.Locked || r.retired.Load() {
		return answer, backend.Fill{}
	}
	return answer, fill
}

// format describes the rule's values, by the columns that it has now.
func (r *Rule) format(b *binding) compare.Format {
	f := compare.Format{Value: r.config.Value, Many: r.config.Many, Fields: b.Fields()}
	for i, name := range r.config.Key.Names() {
		if b.Shape.Keys[i].Kind != backend.Integer && r.config.IDs[name].Pattern == nil {
			f.AnyText = true
		}
	}
	return f
}

// wrap puts a row in its envelope, if the rule has one.
func wrap(e config.Envelope, row []byte, expires time.Time) []byte {
	if e.Data == "" {
		return row
	}
	out := append(appendName([]byte{'{'}, e.Data), row...)
	if e.Expires != "" {
		out = strconv.AppendInt(appendName(append(out, ','), e.Expires), expires.UnixMilli(), 10)
	}
	return append(out, '}')
}

func appendName(dst []byte, name string) []byte {
	quoted, _ := json.Marshal(name)
	return append(append(dst, quoted...), ':')
}
