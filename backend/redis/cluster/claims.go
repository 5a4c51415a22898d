package cluster

import (
	"slices"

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
	isExclusive bool
	// next has the claims of the request that begin or admit has just accepted. add records them.
	next             []slotClaim
	byRequest        map[*route.Request][]slotClaim
	readers, writers map[int]int
}

// A slotClaim is the slot of one key of a request, and whether the request writes there.
type slotClaim struct {
	slot   int
	writes bool
}

func claimsOf(request *route.Request) (claims []slotClaim) {
	for _, c := range request.Commands {
		for i := range c.Spec.Keys(c.Args) {
			claims = append(claims, slotClaim{slot.Of(c.Args[i]), c.Spec.Writes || c.Spec.Name == "spublish"})
		}
	}
	return claims
}

func (s *slotClaims) isEmpty() bool { return len(s.byRequest) == 0 }

// begin accepts a request when no other is under way.
func (s *slotClaims) begin(request *route.Request, mayOverlap bool) {
	if s.byRequest == nil {
		s.byRequest, s.readers, s.writers = map[*route.Request][]slotClaim{}, map[int]int{}, map[int]int{}
	}
	s.next, s.isExclusive = nil, !mayOverlap
	if mayOverlap {
		s.next = claimsOf(request)
	}
}

// admit accepts a request unless it conflicts with the claims of those under way.
func (s *slotClaims) admit(request *route.Request) bool {
	s.next = claimsOf(request)
	return !slices.ContainsFunc(s.next, func(c slotClaim) bool { return s.writers[c.slot] > 0 || (c.writes && s.readers[c.slot] > 0) })
}

func (s *slotClaims) add(request *route.Request) {
	s.byRequest[request] = s.next
	s.count(s.next, 1)
}

func (s *slotClaims) remove(request *route.Request) {
	s.count(s.byRequest[request], -1)
	delete(s.byRequest, request)
}

func (s *slotClaims) count(claims []slotClaim, change int) {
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
