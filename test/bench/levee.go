package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"levee/test/testserver"
)

// A levee is a running instance.
type levee struct {
	*testserver.Process

	addr  string
	admin string
}

// buildLevee builds the checkout as it is released, and returns the binary's path.
func buildLevee(ctx context.Context, dir string, isProfiled bool) (string, error) {
	log.Print("Building Levee")
	version := "dev"
	if commit, err := output(ctx, "git", "describe", "--tags", "--always", "--dirty"); err == nil {
		version = strings.TrimSpace(commit)
	}
	path, main := filepath.Join(dir, "levee"), "levee"
	if isProfiled {
		main = "levee/test/bench/profiled"
	}
	_, err := output(ctx, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-pgo=levee.pgo", "-ldflags=-X main.version="+version, "-o", path, main)
	return path, err
}

// startLevee starts an instance and waits until it is ready. The settings are
// YAML to add to its addresses.
func (l *lab) startLevee(ctx context.Context, redis, settings string) (levee, error) {
	return l.startLeveeWith(ctx, redisAt(redis)+settings)
}

func redisAt(addr string) string { return fmt.Sprintf("redis: {url: %q}\n", "redis://"+addr) }

// startLeveeWith is startLevee for settings that say where Redis is.
func (l *lab) startLeveeWith(ctx context.Context, settings string) (instance levee, err error) {
	instance.addr, err = testserver.FreeAddr()
	if err != nil {
		return levee{}, err
	}
	instance.admin, err = testserver.FreeAddr()
	if err != nil {
		return levee{}, err
	}
	config := fmt.Sprintf("listen: %s\nadmin: %s\n%s", instance.addr, instance.admin, settings)
	ready := func() error {
		_, err := instance.page("/readyz")
		return err
	}
	instance.Process, err = l.start(ctx, config, ready, l.leveePath, "serve", "--config")
	if err == nil {
		l.closers = append(l.closers, func() {
			instance.Signal(syscall.SIGTERM)
			instance.Wait()
		})
	}
	return instance, err
}

// metric returns the sum of a metric's series that have a label, given as
// name="value".
func (l levee) metric(name, label string) (float64, error) {
	page, err := l.page("/metrics")
	if err != nil {
		return 0, err
	}
	var sum float64
	for line := range strings.Lines(page) {
		series, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !strings.HasPrefix(series+"{", name+"{") || !strings.Contains(series, label) {
			continue
		}
		n, err := strconv.ParseFloat(number, 64)
		if err != nil {
			return 0, fmt.Errorf("read %s: %w", name, err)
		}
		sum += n
	}
	return sum, nil
}

func (l levee) page(path string) (string, error) {
	client := http.Client{Timeout: 10 * time.Second}
	response, err := client.Get("http://" + l.admin + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
