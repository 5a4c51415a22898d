package mysql

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
)

// A rowMark is the state in which a rejected write left its row. The write is not
// retried on any other, whoever has changed it:
//
//	Levee:        rejects SET k old, which becomes a dead letter
//	application:  updates the row
//	operator:     retries the letter, and the update is undone
type rowMark struct {
	ID     [][]byte `json:"id"`
	Digest string   `json:"digest"`
}

func (p *plan) rowRecord(key string) string {
	return "row:" + strings.TrimPrefix(p.keyRecord(key), "key:")
}

// digestRows returns a digest of each row's value, or of its absence.
func (p *plan) digestRows(ctx context.Context, s *session, ids []backend.ID, lock string) ([]string, error) {
	var digests []string
	together := maxLoad
	if p.branches > 0 {
		together = 1 // a UNION takes no lock
	}
	for chunk := range slices.Chunk(ids, together) {
		b := p.newBatch(s, chunk)
		b.readBy = func(ctx context.Context, sel selection, read func(result) error) error {
			return s.script(ctx, []string{sel.sql + lock}, read)
		}
		if err := b.read(ctx, p.admitted(chunk)); err != nil {
			return nil, err
		}
		for _, d := range b.results {
			digest := sha256.Sum256(fmt.Appendf(nil, "%t %s", d.Found, d.Value))
			digests = append(digests, fmt.Sprintf("%x", digest[:16]))
		}
	}
	return digests, nil
}

// markRows adds to records the present state of the rows of rejected writes.
func (tx *transaction) markRows(ctx context.Context, rejected map[string]backend.ID, records map[string]string) error {
	var keys []string
	var ids []backend.ID
	for key, id := range rejected {
		keys, ids = append(keys, key), append(ids, id)
	}
	digests, err := tx.digestRows(ctx, tx.session, ids, "")
	for i, digest := range digests {
		mark := rowMark{Digest: digest}
		for _, part := range ids[i] {
			mark.ID = append(mark.ID, []byte(part))
		}
		text, _ := json.Marshal(mark) // it has only bytes and text
		records[tx.rowRecord(keys[i])] = string(text)
	}
	return err
}

// changedRows returns those of the keys whose rows are no longer as they were marked.
func (p *plan) changedRows(ctx context.Context, s *session, keys []string, lock string) (map[string]bool, error) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = p.rowRecord(key)
	}
	records, err := p.progress().get(ctx, s, names)
	if err != nil {
		return nil, err
	}
	var marked, before []string
	var ids []backend.ID
	changed := map[string]bool{}
	for i, key := range keys {
		record, found := records[names[i]]
		var mark rowMark
		switch {
		case !found:
		case json.Unmarshal([]byte(record), &mark) != nil || len(mark.ID) != len(p.keys):
			changed[key] = true
		default:
			var id backend.ID
			for _, part := range mark.ID {
				id = append(id, string(part))
			}
			marked, before, ids = append(marked, key), append(before, mark.Digest), append(ids, id)
		}
	}
	now, err := p.digestRows(ctx, s, ids, lock)
	for i, digest := range now {
		changed[marked[i]] = digest != before[i]
	}
	return changed, err
}
