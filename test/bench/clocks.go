package main

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A role is what a process does in a measurement.
type role int

const (
	proxyRole role = iota
	redisRole
	mysqlRole
	roles
)

// processorTime is that of the processes in each role.
type processorTime [roles]time.Duration

// A server is a process whose time counts.
type server struct {
	role    role
	process interface {
		PID() int
		Exited() bool
	}
}

// processorTime adds up the servers' own clocks, which Linux keeps to the nanosecond.
func (l *lab) processorTime() (total processorTime, err error) {
	for _, s := range l.servers {
		var used unix.Timespec
		if s.process.Exited() {
			continue
		}
		// This is the ID that clock_getcpuclockid(3) gives.
		if err := unix.ClockGettime(int32(^s.process.PID()<<3|2), &used); err != nil {
			return total, fmt.Errorf("read a server's processor time, which needs Linux: %w", err)
		}
		total[s.role] += time.Duration(used.Nano())
	}
	return total, nil
}

// timed adds to a run's sample what each of its requests has cost.
func (l *lab) timed(w workload, run func() (sample, error)) (sample, error) {
	before, err := l.processorTime()
	if err != nil {
		return sample{}, err
	}
	idleBefore, began := idleTime(), time.Now()
	got, err := run()
	got.busy = 1 - (idleTime()-idleBefore).Seconds()/time.Since(began).Seconds()/float64(runtime.NumCPU())
	if err != nil {
		return sample{}, err
	}
	after, err := l.processorTime()
	for r := range roles {
		got.micros[r] = (after[r] - before[r]).Seconds() * 1e6 / float64(w.requests)
	}
	return got, err
}

// idleTime returns for how long all the cores together have been idle.
func idleTime() time.Duration {
	var uptime, idle float64
	text, _ := os.ReadFile("/proc/uptime")
	_, _ = fmt.Sscan(string(text), &uptime, &idle)
	return time.Duration(idle * float64(time.Second))
}
