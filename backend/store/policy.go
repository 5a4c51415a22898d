package store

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
func (s *Store) EvictionPolicy(ctx context.Context) (string, error) {
	var answers []string
	for _, ask := range []func(context.Context) (string, error){s.policyFromInfo, s.policyFromConfig} {
		policy, err := ask(ctx)
		if err == nil && policy != "" {
			return policy, nil
		}
		answer := "no such field"
		if err != nil {
			err = describe(err)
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
	code, _, _ := strings.Cut(string(refusal), " ")
	return ok && code != "BUSY" && code != "LOADING" && code != "MASTERDOWN"
}

func (s *Store) policyFromInfo(ctx context.Context) (string, error) {
	info, err := s.client(0).Info(ctx, "memory").Result()
	for line := range strings.Lines(info) {
		if policy, found := strings.CutPrefix(line, "maxmemory_policy:"); found {
			return strings.TrimSpace(policy), nil
		}
	}
	return "", err
}

func (s *Store) policyFromConfig(ctx context.Context) (string, error) {
	settings, err := s.client(0).ConfigGet(ctx, "maxmemory-policy").Result()
	return settings["maxmemory-policy"], err
}
