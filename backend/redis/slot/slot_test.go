package slot

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

func TestSlotsAreThoseOfRedis(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testserver.NewRedis(t, "--cluster-enabled", "yes", "--cluster-port", testserver.FreePort(t)).Addr})
	defer client.Close()
	for _, key := range []string{"", "123456789", "a{b}c", "a{}b", "a{}{b}", "a{{b}}", "}{a}", "a{b", "a}b", "\xff\x00店"} {
		want, err := client.ClusterKeySlot(t.Context(), key).Result()
		if err != nil || Of(key) != int(want) {
			t.Errorf("%q: got %d, want %d (%v)", key, Of(key), want, err)
		}
	}
}

func TestEverySlotHasATag(t *testing.T) {
	for slot := range Count {
		if got := Of("levee:{" + Tag(slot) + "}a{b}"); got != slot {
			t.Fatalf("the tag of slot %d is in slot %d", slot, got)
		}
	}
}

// Instances of different versions must give a key the same side keys.
func TestTagIsTheSmallestNumberOfItsSlot(t *testing.T) {
	seen := map[int]bool{}
	for n := int64(0); len(seen) < Count; n++ {
		tag := strconv.FormatInt(n, 36)
		if slot := Of(tag); !seen[slot] && Tag(slot) != tag {
			t.Fatalf("the tag of slot %d is %q, want %q", slot, Tag(slot), tag)
		}
		seen[Of(tag)] = true
	}
}
