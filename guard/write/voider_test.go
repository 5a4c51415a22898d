package write_test

import (
	"context"
	"testing"
	"testing/synctest"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/write"
	"levee/test/bubble"
)

// shards has a server for each first letter of a key. That of "s" is stalled.
type shards struct{ backend.Leaser }

func (shards) ShardOf(key string) int { return int(key[0]) }

func (shards) Void(ctx context.Context, _ int, writes []backend.KeyWrite) ([]bool, error) {
	for _, w := range writes {
		if w.Key[0] == 's' {
			<-ctx.Done()
		}
	}
	return nil, nil
}

func TestStalledServerHoldsUpOnlyTheWritesOfItsKeys(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		voider, voided := write.NewVoider(t.Context(), new(panics.Group), shards{}, 10), make(chan string, 3)
		for _, keys := range [][]string{{"stalled"}, {"other", "stalled"}, {"other"}} {
			go func() {
				var changes []write.VoidRequest
				for _, key := range keys {
					changes = append(changes, write.VoidRequest{KeyWrite: backend.KeyWrite{Key: key}})
				}
				_ = voider.Void(t.Context(), changes)
				voided <- keys[len(keys)-1]
			}()
			synctest.Wait()
		}
		if len(voided) != 1 || <-voided != "other" {
			t.Error("want the last write alone to go ahead")
		}
	})
}
