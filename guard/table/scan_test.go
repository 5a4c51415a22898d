package table

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/budget"
	"levee/test/bubble"
)

const pageCount = 9

// pagedSource has one ID on each page. Its hooks see the page's number.
type pagedSource struct {
	backend.IDScanner
	onRead, onVisit func(n int) error
}

func (s pagedSource) Scan(_ context.Context, _ backend.Budget, after backend.ID) (backend.Page, error) {
	n := 1
	if after != nil {
		last, _ := strconv.Atoi(after[0])
		n = last + 1
	}
	id := backend.ID{strconv.Itoa(n)}
	page := backend.Page{Next: id, Visit: func(_ context.Context, _ backend.Budget, visit func([][]byte)) error {
		visit([][]byte{[]byte(id[0])})
		return s.onVisit(n)
	}}
	if n == pageCount {
		page.Next = nil
	}
	return page, s.onRead(n)
}

func scan(t *testing.T, conns int, source pagedSource) (keys []string, err error) {
	t.Helper()
	key, err := config.ParsePattern("k{id}")
	if err != nil {
		t.Fatal(err)
	}
	statements := prometheus.NewCounter(prometheus.CounterOpts{Name: "statements"})
	table := New(Options{Rule: &config.Rule{Key: key}, Budget: budget.New(config.Database{MaxConns: conns, MaxQPS: 1000}).Account(func(budget.Purpose) prometheus.Counter { return statements })})
	table.bound.Store(&binding{scanner: source})
	err = table.ScanKeys(t.Context(), nil, func(key []byte) { keys = append(keys, string(key)) })
	return keys, err
}

func works(int) error { return nil }

func TestScanVisitsEveryPageOnAnyBudget(t *testing.T) {
	for _, conns := range []int{2, 16} {
		bubble.Test(t, func(t *testing.T) {
			keys, err := scan(t, conns, pagedSource{onRead: works, onVisit: works})
			if want := []string{"k1", "k2", "k3", "k4", "k5", "k6", "k7", "k8", "k9"}; err != nil || !slices.Equal(keys, want) {
				t.Errorf("on %d connections, visited %v: %v", conns, keys, err)
			}
		})
	}
}

func TestScanReadsAPageWhileItVisitsTheOneBefore(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		read := make(chan int, pageCount)
		_, err := scan(t, 16, pagedSource{
			onRead: func(n int) error {
				read <- n
				return nil
			},
			onVisit: func(n int) error {
				for n < pageCount && <-read <= n {
					continue
				}
				return nil
			},
		})
		if err != nil {
			t.Error(err)
		}
	})
}

// A scan that lost a page and succeeded would hide its rows.
func TestScanFailsIfAnyPageDoes(t *testing.T) {
	errPage := errors.New("connection lost")
	for _, failing := range []int{1, 4, pageCount} {
		for want, fail := range map[error]func() error{errPage: func() error { return errPage }, panics.Err: func() error { panic("a bug") }} {
			fails := func(n int) error {
				if n != failing {
					return nil
				}
				return fail()
			}
			for step, source := range map[string]pagedSource{"read": {onRead: fails, onVisit: works}, "visit": {onRead: works, onVisit: fails}} {
				bubble.Test(t, func(t *testing.T) {
					if _, err := scan(t, 16, source); !errors.Is(err, want) {
						t.Errorf("the %s of page %d gave %v, want %v", step, failing, err, want)
					}
				})
			}
		}
	}
}
