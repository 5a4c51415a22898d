package cluster

import (
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
)

// slotClaims has the slots of one client's requests that are under way. Two requests that share a
// slot may overlap only if neither writes there, because a redirect could let the second overtake:
//
//	SET k new   is told that its slot has moved
//	GET k       goes to the new node, before the SET does
type slotClaims struct {
	// isExclusive is set while a request is under way that no other may overlap.
	isExclusive      bool
	byRequest        map[*route.Request][]claim
	readers, writers map[int]int
}

type claim struct {
	slot   int
	writes bool
}

func claimsOf(request *route.Request) (claims []claim) {
	for _, c := range request.Commands {
		for i := range c.Spec.Keys(c.Args) {
			claims = append(claims, claim{slot.Of(c.Args[i]), c.Spec.Writes || c.Spec.Name == "spublish"})
		}
	}
	return claims
}

func (s *slotClaims) isEmpty() bool { return len(s.byRequest) == 0 }

// admit reports whether a request keeps clear of the others' slots.
func (s *slotClaims) admit(request *route.Request) bool {
	for _, c := range claimsOf(request) {
		if s.writers[c.slot] > 0 || (c.writes && s.readers[c.slot] > 0) {
			return false
		}
	}
	return true
}

func (s *slotClaims) add(request *route.Request, mayOverlap bool) {
	if s.byRequest == nil {
		s.byRequest, s.readers, s.writers = map[*route.Request][]claim{}, map[int]int{}, map[int]int{}
	}
	var claims []claim
	if mayOverlap {
		claims = claimsOf(request)
	}
	s.byRequest[request], s.isExclusive = claims, !mayOverlap
	s.count(claims, 1)
}

func (s *slotClaims) remove(request *route.Request) {
	s.count(s.byRequest[request], -1)
	delete(s.byRequest, request)
}

func (s *slotClaims) count(claims []claim, change int) {
	for _, c := range claims {
		counts := s.readers
		if c.writes {
			counts = s.writers
		}
		counts[c.slot] += change
		if counts[c.slot] == 0 {
			delete(counts, c.slot)
		}
	}
}
