package converge

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// converge waits until every rule that is running is right, or is reported incomplete. That
// leaves all its keys cached.
func (s *site) converge(after string) {
	s.t.Helper()
	for _, in := range s.running() {
		for _, r := range in.rules {
			err := s.check(in, r)
			for deadline := time.Now().Add(*patience); err != nil; err = s.check(in, r) {
				if s.db.hidesChanges && in.reportsIncomplete(r) {
					s.excused++
					break
				}
				if time.Now().After(deadline) {
					s.t.Fatalf("after %s: %v", after, err)
				}
				time.Sleep(200 * time.Millisecond)
			}
		}
	}
}

// check looks at Redis first, since a read through Levee may mend a key. That then shows
// whether a row is hidden.
func (s *site) check(in *instance, r rule) error {
	truth, err := s.truthOf(r)
	if err != nil {
		return err
	}
	cached, err := r.compare(s.t.Context(), s.direct, func(key, value string) bool { return value == "" || value == truth[key] })
	if err != nil {
		return fmt.Errorf("in Redis: %w", err)
	}
	if _, err := r.compare(s.t.Context(), in.client, func(key, value string) bool { return value == truth[key] }); err != nil {
		return fmt.Errorf("through Levee: %w", err)
	}
	s.compared += cached
	return nil
}

func (s *site) truthOf(r rule) (map[string]string, error) {
	rows, err := s.db.admin.Query(r.truth)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	members := map[int][]string{}
	for rows.Next() {
		var id int
		var value string
		if err := rows.Scan(&id, &value); err != nil {
			return nil, err
		}
		members[id] = append(members[id], value)
	}
	truth := map[string]string{}
	for id, values := range members {
		slices.Sort(values)
		truth[fmt.Sprintf(r.key, id)] = strings.Join(values, ",")
	}
	return truth, rows.Err()
}

// compare reads all of the rule's keys, and returns how many have a value.
func (r rule) compare(ctx context.Context, client *redis.Client, isRight func(key, value string) bool) (found uint64, err error) {
	var wrong []string
	for keys := range slices.Chunk(each(r.ids, r.key), 500) {
		values, err := r.read(ctx, client, keys)
		if err != nil {
			return 0, err
		}
		for i, value := range values {
			if value != "" {
				found++
			}
			if !isRight(keys[i], value) {
				wrong = append(wrong, fmt.Sprintf("%s = %.90q", keys[i], value))
			}
		}
	}
	if wrong != nil {
		return 0, fmt.Errorf("%d keys are wrong, such as %s", len(wrong), wrong[0])
	}
	return found, nil
}

// read returns "" for a key without a value.
func (r rule) read(ctx context.Context, client *redis.Client, keys []string) (values []string, err error) {
	if !r.isSet {
		replies, err := client.MGet(ctx, keys...).Result()
		for _, reply := range replies {
			value, _ := reply.(string)
			values = append(values, value)
		}
		return values, err
	}
	for _, key := range keys {
		members, err := client.SMembers(ctx, key).Result()
		if err != nil {
			return nil, err
		}
		slices.Sort(members)
		values = append(values, strings.Join(members, ","))
	}
	return values, nil
}
