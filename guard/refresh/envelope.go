package refresh

import (
	"context"
	"encoding/json"
	"time"

	"levee/backend"
)

// An application that has done its own logical expiry leaves values that never expire in
// Redis, and that say in their envelope when they go stale. Once it has dropped the code
// that rebuilds them, only a refresh can.

// adoptExpired corrects the waits that Due has returned for clients' values, by the expiry in their envelopes. A row
// whose time is up is adopted, and from then on is due like any fill.
func (r *Refresher) adoptExpired(ctx context.Context, keys []string, waits []time.Duration, ahead time.Duration) error {
	rule := r.Rule
	if rule.Stale == 0 || rule.Value.Envelope.Expires == "" {
		return nil
	}
	var clients []string
	for i, wait := range waits {
		if wait < 0 {
			clients = append(clients, keys[i])
		}
	}
	if len(clients) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	values, err := r.Cache.Values(ctx, rule.DB, r.BacklogName(), clients)
	if err != nil {
		return err
	}
	var expired []backend.CachedValue
	known := map[string]time.Duration{}
	for _, v := range values {
		expires, isSaid := expiryIn(v.Value, rule.Value.Envelope.Expires)
		switch left := time.Until(expires.Add(-ahead)); {
		case !isSaid:
		case left > 0:
			known[v.Key] = left
		case r.isRow(v):
			expired = append(expired, v)
		}
	}
	if len(expired) > 0 {
		adopted, err := r.Cache.Adopt(ctx, rule.DB, expired)
		if err != nil {
			return err
		}
		for _, key := range adopted {
			known[key] = 0
		}
	}
	for i, key := range keys {
		if wait, isKnown := known[key]; isKnown {
			waits[i] = wait
		}
	}
	return nil
}

// isRow is false for the application's other data under a matching key. A refresh would
// find no row for that, and delete it.
func (r *Refresher) isRow(v backend.CachedValue) bool {
	id := r.Table.ID(v.Key)
	return id != nil && r.Table.Format().Fits(id, v.Value)
}

// expiryIn reads a field of a JSON object as epoch milliseconds, with or without quotes.
func expiryIn(value []byte, field string) (expires time.Time, ok bool) {
	var envelope map[string]json.RawMessage
	var number json.Number
	if json.Unmarshal(value, &envelope) != nil || json.Unmarshal(envelope[field], &number) != nil {
		return time.Time{}, false
	}
	ms, err := number.Int64()
	return time.UnixMilli(ms), err == nil
}
