package guard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/guard"
)

const pages = `{name: shop, key: "page:{id}:{locale}", table: shop, fill: client, ids: {locale: {free: true}}}`

// missPage gives nil to a reader, and returns the function by which that reader stores a value.
func (in *instance) missPage(t *testing.T, key string) (set func()) {
	t.Helper()
	if answer := guard.ResolveForClient(guard.MissReader{}, []guard.Miss{{Rule: in.rule(), Key: key}})[0]; answer.Found {
		t.Fatalf("%s is cached", key)
	}
	return func() {
		fill := in.rule().ClientFill
		sets := []backend.ClientSet{fill.Describe(key, []byte("v"), backend.Always, false)}
		fill.Tag(t.Context(), sets)
		in.site.redis.Set(key, "v", time.Hour)
		fill.Review(t.Context(), sets)
	}
}

func TestChangeDuringTheAdoptionOfOldValuesIsNotLost(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		app := s.redis
		app.Set("page:1:en", "v", 0)
		app.Set("page:2:en", "v", 0)
		in, err := s.launch(pages)
		must(t, err)
		listing := in.cache.HoldBefore("Tags.Add")
		listing.Wait()
		s.put(1, "new")
		pass(10 * time.Second)
		want(t, "the page before it is listed", s.cached("page:1:en"), "v")
		listing.Release()
		pass(time.Minute)
		_, isCached := app.Get("page:1:en")
		want(t, "the changed page is cached", isCached, false)
		want(t, "the other page", s.cached("page:2:en"), "v")
		want(t, "the sweeps", in.metric("levee_sweeps_total"), 0)
	})
}

func TestFirstValueOfAKeyIsProvisionalJustAfterItsRowHasChanged(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(pages)
		pass(time.Minute)
		s.put(1, "new")
		pass(time.Second)
		in.missPage(t, "page:1:en")()
		slow := in.missPage(t, "page:1:de")
		want(t, "the page at first", s.cached("page:1:en"), "v")
		pass(2 * time.Second)
		slow()
		want(t, "the keys after max_lag", len(s.redis.Keys()), 0)
	})
}

func TestTagsGoSomeMinutesAfterTheirKeys(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in, app := s.start(pages), s.redis
		in.missPage(t, "page:1:never")
		in.missPage(t, "page:1:en")()
		app.Expire("page:1:en", 0)
		pass(2 * time.Hour)
		want(t, "the entries", app.CountTagged(), 1)
		s.put(1, "new")
		pass(time.Millisecond)
		want(t, "the keys and entries after a change", len(app.Keys())+app.CountTagged(), 0)
	})
}

func TestChangeIsReadAgainIfItsTaggedKeysCannotBeDeleted(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(pages)
		pass(time.Minute)
		in.missPage(t, "page:1:en")()
		in.cache.FailNext("Invalidate", errAway)
		s.put(1, "new")
		pass(5 * time.Second)
		want(t, "the keys", len(s.redis.Keys()), 0)
		want(t, "the sweeps", in.metric("levee_sweeps_total"), 0)
	})
}

func TestSlowRolloutKeepsTheValuesAndTagsThoseOfTheLastShadow(t *testing.T) {
	for _, delay := range []time.Duration{time.Second, time.Hour} {
		runWithLog(t, func(t *testing.T, s *site) {
			shadow := s.start(strings.Replace(pages, "fill:", "mode: shadow, fill:", 1))
			in := s.start(pages)
			pass(delay)
			s.redis.Set("page:1:en", "v", 0)
			s.redis.Set("page:2:en", "v", 0)
			shadow.die()
			pass(15 * time.Second)
			s.put(1, "new")
			pass(time.Second)
			want(t, "the keys", fmt.Sprint(s.redis.Keys()), "[page:2:en]")
			want(t, "the sweeps", in.metric("levee_sweeps_total"), 0)

			// A second time is no first start.
			shadow = s.start(strings.Replace(pages, "fill:", "mode: shadow, fill:", 1))
			pass(time.Minute)
			s.redis.Set("page:3:en", "v", 0)
			shadow.die()
			pass(time.Minute)
			want(t, "the keys after a second shadow", len(s.redis.Keys()), 0)
		})
	}
}

const computedShops = `{name: shop, key: "shop:{id}", table: shop, fill: client}`

func TestCascadeDeletesOnlyTheComputedValuesOfItsChildren(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		s.redis.Set(key(3), "from before", 0)
		s.put(3, "b")
		in := s.start(computedShops)
		in.missPage(t, key(1))()
		in.missPage(t, key(2))()
		pass(time.Minute)
		s.deleteChildlessParents(50, func() {})
		want(t, "the keys", len(s.redis.Keys()), 3)
		s.deleteParent("a")
		s.deleteParent("b")
		pass(10 * time.Minute)
		want(t, "the keys after their parents", fmt.Sprint(s.redis.Keys()), "[shop:2]")
		want(t, "the sweeps", in.metric("levee_sweeps_total"), 0)
	})
}

func TestComputedValueThatACascadeOvertakesIsDeleted(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		in := s.start(computedShops)
		pass(time.Minute)
		set := in.missPage(t, key(1))
		s.deleteParent("a")
		pass(25 * time.Second)
		set()
		pass(time.Millisecond)
		want(t, "the keys", len(s.redis.Keys()), 0)
	})
}

func TestComputedValueThatIsTaggedLateGoesIfItsRowHasGone(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		in := s.start(computedShops)
		pass(time.Minute)
		mend := in.cache.Fail("Tags.Add", errAway)
		in.missPage(t, key(1))()
		in.missPage(t, key(2))()
		s.deleteParent("a")
		pass(time.Minute)
		mend()
		pass(5 * time.Second)
		want(t, "the keys", fmt.Sprint(s.redis.Keys()), "[shop:2]")
	})
}
