package access

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"levee/test/bubble"
)

func TestACrowdSharesAQuestionButNoneThatWasPutBeforeItCame(t *testing.T) {
	for _, isSilent := range []bool{false, true} {
		bubble.Test(t, func(t *testing.T) {
			var q sharedQuestion
			var questions, admitted, refused atomic.Int64
			answer := make(chan bool)
			go func() { _, _ = q.ask(func() (bool, error) { return <-answer, nil }) }()
			synctest.Wait()
			for range 100 {
				go func() {
					if allowed, _ := q.ask(func() (bool, error) { return questions.Add(1) < 0, nil }); allowed {
						admitted.Add(1)
					} else {
						refused.Add(1)
					}
				}()
			}
			synctest.Wait()
			if isSilent {
				time.Sleep(maxQuestionWait)
				defer close(answer)
			} else {
				answer <- true
			}
			synctest.Wait()
			if questions.Load() != 1 || admitted.Load() != 0 || refused.Load() != 100 {
				t.Errorf("%d questions admitted %d and refused %d", questions.Load(), admitted.Load(), refused.Load())
			}
		})
	}
}
