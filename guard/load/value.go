package load

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/miss"
)

// project gives a loaded row the two forms that its rule asks for: the answer to a
// client, and what Redis is to hold.
func project(rule *config.Rule, row backend.Row) (miss.Answer, backend.Fill) {
	switch {
	case row.Err != nil:
		return miss.Answer{Err: row.Err}, backend.Fill{Kind: backend.FillNothing}
	case row.Found:
		// Jitter keeps keys that were loaded together from expiring together.
		ttl := rule.TTL + time.Duration(rand.Float64()*rule.Jitter*float64(rule.TTL))
		value := wrap(rule.Value.Envelope, row.Value, time.Now().Add(ttl))
		return miss.Answer{Outcome: miss.Loaded, Value: value, Found: true}, backend.Fill{Kind: backend.FillRow, Value: value, TTL: ttl}
	case row.Valueless:
		return miss.Answer{Outcome: miss.Absent}, backend.Fill{Kind: backend.FillNoValue, TTL: rule.Absent.TTL}
	}
	return miss.Answer{Outcome: miss.Absent}, backend.Fill{Kind: backend.FillNoRow, TTL: rule.Absent.TTL}
}

// wrap puts a row in its envelope, if the rule has one.
func wrap(e config.Envelope, row []byte, expires time.Time) []byte {
	if e.Data == "" {
		return row
	}
	out := appendName([]byte{'{'}, e.Data)
	out = append(out, row...)
	if e.Expires != "" {
		out = appendName(append(out, ','), e.Expires)
		out = strconv.AppendInt(out, expires.UnixMilli(), 10)
	}
	return append(out, '}')
}

func appendName(dst []byte, name string) []byte {
	quoted, _ := json.Marshal(name)
	return append(append(dst, quoted...), ':')
}
