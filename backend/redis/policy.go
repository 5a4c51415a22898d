package redis

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"levee/backend"
)

// EvictionPolicy returns Redis's maxmemory-policy, which is never empty.
func (s *Server) EvictionPolicy(ctx context.Context) (string, error) {
	var answers []string
	for _, question := range [][]string{{"INFO", "memory"}, {"CONFIG", "GET", "maxmemory-policy"}} {
		reply, err := s.Ask(ctx, 0, question...)
		policy := cmp.Or(infoField(reply, "maxmemory_policy"), string(reply.Field("maxmemory-policy").Text()))
		switch {
		case err == nil && policy != "":
			return policy, nil
		case err == nil:
			answers = append(answers, "no such field")
		case IsRefusal(err) && !HasCode(err, "MASTERDOWN"):
			answers = append(answers, strings.TrimSpace(err.Error()))
		default:
			return "", fmt.Errorf("read the eviction policy: %w", err)
		}
	}
	return "", fmt.Errorf("%w (%s)", backend.ErrPolicyHidden, strings.Join(answers, "; "))
}
