package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ErrPolicyHidden means that Redis answers, but will not name its eviction policy.
var ErrPolicyHidden = errors.New("neither INFO memory nor CONFIG GET gives Redis's maxmemory-policy")

// KeepsBacklogs reports whether an eviction policy is known to spare keys that have no expiry.
func KeepsBacklogs(policy string) bool {
	return policy == "noeviction" || strings.HasPrefix(policy, "volatile-")
}

// EvictionPolicy returns Redis's maxmemory-policy, which is never empty.
func (s *Server) EvictionPolicy(ctx context.Context) (string, error) {
	var answers []string
	for _, ask := range []func(context.Context) (string, error){s.policyFromInfo, s.policyFromConfig} {
		policy, err := ask(ctx)
		if err == nil && policy != "" {
			return policy, nil
		}
		answer := "no such field"
		if err != nil {
			if !isLastingRefusal(err) {
				return "", fmt.Errorf("read the eviction policy: %w", err)
			}
			answer = strings.TrimSpace(err.Error())
		}
		answers = append(answers, answer)
	}
	return "", fmt.Errorf("%w (%s)", ErrPolicyHidden, strings.Join(answers, "; "))
}

func isLastingRefusal(err error) bool {
	refusal, ok := errors.AsType[Refusal](err)
	return ok && !strings.HasPrefix(string(refusal), "MASTERDOWN ")
}

func (s *Server) policyFromInfo(ctx context.Context) (string, error) {
	info, err := s.Ask(ctx, 0, "INFO", "memory")
	for line := range strings.Lines(string(info.Text())) {
		if policy, found := strings.CutPrefix(line, "maxmemory_policy:"); found {
			return strings.TrimSpace(policy), nil
		}
	}
	return "", err
}

func (s *Server) policyFromConfig(ctx context.Context) (string, error) {
	settings, err := s.Ask(ctx, 0, "CONFIG", "GET", "maxmemory-policy")
	return string(settings.Field("maxmemory-policy").Text()), err
}
