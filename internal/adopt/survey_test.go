package adopt

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"levee/backend/redis"
	"levee/config"
	"levee/test/testserver"
)

func TestScanOfAnUnevenClusterUsesItsWholeAllowance(t *testing.T) {
	nodes := testserver.NewCluster(t, 0)
	server, err := redis.Open(config.Redis{URL: config.Secret(nodes[0].URL()), Timeout: stepTimeout}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if err := server.Recognise(t.Context()); err != nil {
		t.Fatal(err)
	}
	tags := []string{"{b}", "{c}", "{a}"} // one for each node
	fill := func(node int, prefix string, n int) {
		client := goredis.NewClient(&goredis.Options{Addr: nodes[node].Addr})
		defer client.Close()
		const script = "for i = 1, ARGV[1] do redis.call('SET', KEYS[1] .. i, '') end return 1"
		if err := client.Eval(t.Context(), script, []string{prefix + tags[node]}, n).Err(); err != nil {
			t.Fatal(err)
		}
	}
	wantsAll := func(string) bool { return true }

	// Together these are within the allowance, though each is beyond a third of it.
	fill(0, "some", maxScanned*45/100)
	fill(1, "some", maxScanned*45/100)
	keys, complete, err := scan(t.Context(), server, 0, "*", wantsAll)
	if len(keys) != maxScanned*90/100 || !complete {
		t.Errorf("within the allowance: %d keys, complete %v, %v", len(keys), complete, err)
	}

	fill(0, "more", maxScanned)
	fill(2, "rare", 1)
	keys, complete, err = scan(t.Context(), server, 0, "*", wantsAll)
	hasRare := slices.ContainsFunc(keys, func(s sample) bool { return strings.HasPrefix(s.key, "rare") })
	if len(keys) < maxScanned || len(keys) > maxScanned*11/10 || complete || !hasRare {
		t.Errorf("beyond the allowance: %d keys, complete %v, has the rare key %v, %v", len(keys), complete, hasRare, err)
	}
}
