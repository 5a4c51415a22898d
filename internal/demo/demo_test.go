package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestDemoMeasuresThenServes(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	output, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		defer out.Close()
		done <- Run(ctx, "127.0.0.1:0", "127.0.0.1:0", out)
	}()

	var text string
	for lines := bufio.NewScanner(output); !strings.Contains(text, "Ctrl-C"); text += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the demo ended with %v after:\n%s", <-done, text)
		}
	}
	t.Log("\n" + text)

	if without, with := counts(t, text, "Stampede"); without < 1 || with != 1 {
		t.Errorf("the stampede cost %d statements without Levee and %d with it; want some and 1", without, with)
	}
	if without, with := counts(t, text, "Flood"); without != floodReads || with > floodReads/5 {
		t.Errorf("the flood cost %d statements without Levee and %d with it; want %d and far fewer", without, with, floodReads)
	}
	if without, with := counts(t, text, "The stampede"); without < 1 || with != 1 {
		t.Errorf("the computed value cost %d statements without Levee and %d with it; want some and 1", without, with)
	}

	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + find(t, text, `redis-cli -p (\d+)`)[1]})
	if got, err := client.Get(ctx, "cache:shop:7").Result(); got != shop7 {
		t.Errorf("GET gave %q, %v; want %s", got, err, shop7)
	}
	if ttl, err := client.TTL(ctx, "cache:shop:7").Result(); ttl < 29*time.Minute || ttl > 33*time.Minute {
		t.Errorf("TTL gave %v, %v; want 30 minutes plus jitter", ttl, err)
	}
	if got, err := client.HGet(ctx, "cache:card:7", "sold").Result(); got != "5398" {
		t.Errorf("HGET gave %q, %v", got, err)
	}
	if err := client.RPush(ctx, "cache:newest", "mine").Err(); err != nil {
		t.Errorf("RPUSH gave %v", err)
	}
	if got, err := client.LLen(ctx, "cache:newest").Result(); got != 5 {
		t.Errorf("LLEN gave %d, %v", got, err)
	}
	if got, err := client.ZRevRangeWithScores(ctx, "cache:ranking", 0, 0).Result(); len(got) != 1 || got[0].Score != 10006 {
		t.Errorf("ZREVRANGE gave %v, %v", got, err)
	}
	wantReplies(t, client)
	client.Close()

	stop()
	if err := <-done; err != nil {
		t.Errorf("stopping the demo: %v", err)
	}
}

func TestBusyPortIsNamed(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	addr := busy.Addr().String()
	if err := Run(t.Context(), addr, "127.0.0.1:0", io.Discard); !strings.Contains(fmt.Sprint(err), addr) {
		t.Errorf("got %v; want an error that names %s", err, addr)
	}
}

func counts(t *testing.T, text, title string) (without, with int) {
	t.Helper()
	match := find(t, text, title+`[:,].* (\d+) +(\d+)\n`)
	without, _ = strconv.Atoi(match[1])
	with, _ = strconv.Atoi(match[2])
	return without, with
}

func find(t *testing.T, text, pattern string) []string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("nothing in the output matches %s", pattern)
	}
	return match
}

func wantReplies(t *testing.T, client *redis.Client) {
	t.Helper()
	for _, step := range [][2]string{
		{"GET cache:page:7", "redis: nil"}, {"DEL cache:page:7", "0"}, {"SET cache:page:7 old", "OK"}, {"EXISTS cache:page:7", "0"},
		{"GET cache:page:8", "redis: nil"}, {"SET cache:page:8 new EX 60", "OK"}, {"GET cache:page:8", "new"}, {"GET cache:page:99999999", "no such shop"},
		{"BF.ADD seen alice", "true"}, {"BF.ADD seen alice", "false"}, {"BF.MEXISTS seen alice bob", "[true false]"},
		{"BF.RESERVE small 0.001 2", "OK"}, {"BF.MADD small a b c d e", "[true true true true true]"}, {"BF.EXISTS small e", "true"},
		{"BF.INFO small FILTERS", "map[Number of filters:2]"}, {"BF.CARD small", "5"}, {"BF.EXISTS missing a", "false"},
		{"BF.RESERVE small 0.1 5", "ERR item exists"}, {"BF.ADD cache:card:7 a", "WRONGTYPE Operation against a key holding the wrong kind of value"},
	} {
		var args []any
		for word := range strings.FieldsSeq(step[0]) {
			args = append(args, word)
		}
		got, err := client.Do(t.Context(), args...).Result()
		if err != nil {
			got = err
		}
		if fmt.Sprint(got) != step[1] {
			t.Errorf("%s gave %v, want %s", step[0], got, step[1])
		}
	}
}
