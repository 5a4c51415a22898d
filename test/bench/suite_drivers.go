package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A driver is a program that reads keys through one connection of a real client. Each line of
// its input is a run: the address, the keys' prefix, whether it loads a missed row itself, the
// number of threads, and the IDs. It answers with the seconds that the run took.
type driver struct {
	input  io.Writer
	output *bufio.Reader
}

func (l *lab) startDriver(ctx context.Context, program ...string) (driver, error) {
	cmd := exec.CommandContext(ctx, program[0], program[1:]...)
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		return driver{}, err
	}
	l.closers = append(l.closers, func() { _, _ = input.Close(), cmd.Wait() })
	return driver{input, bufio.NewReader(output)}, nil
}

// run reads from afar, as how would.
func (d driver) run(ctx context.Context, how *rowReads, loads bool, w workload) (sample, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if err := how.begin(ctx, far, w.requests); err != nil {
		return sample{}, err
	}
	line := fmt.Appendf(nil, "%s %s %t %d", how.addrs[far], how.prefixAt(far), loads, w.clients)
	for range w.requests {
		line = fmt.Appendf(line, " %d", how.nextID())
	}
	var seconds float64
	_, err := d.input.Write(append(line, '\n'))
	if err == nil {
		_, err = fmt.Fscanln(d.output, &seconds)
	}
	return sample{perSecond: float64(w.requests) / seconds}, err
}

// driversSuite repeats the main jobs with real Lettuce and ioredis, which make bench-drivers builds.
func driversSuite(ctx context.Context, l *lab) (comparison, error) {
	c, err := l.startCached(ctx)
	if err != nil {
		return comparison{}, err
	}
	jdbc := strings.Replace(c.db.JDBC(), c.db.Server.Addr, c.mysql[far], 1)
	lettuce, err := l.startDriver(ctx, "java", "-jar", "test/java/clients/target/clients.jar", "load", jdbc)
	if err != nil {
		return comparison{}, err
	}
	ioredis, err := l.startDriver(ctx, "node", "test/e2e/clients/ioredis-load.js", fmt.Sprintf("mysql://%[1]s:%[2]s@%[3]s/%[1]s", c.db.Name, c.db.Password, c.mysql[far]))
	if err != nil {
		return comparison{}, err
	}
	compared := comparison{title: "Real clients on one connection, at 1 ms", isSummary: true}
	ways := map[string][2]*rowReads{}
	add := func(name, rule string, threads int, coldShare float64) {
		ways[name] = [...]*rowReads{c.reads(c.redis, "aside", coldShare, c.getAside()), c.reads(c.levee, rule, coldShare, through("GET"))}
		compared.workloads = append(compared.workloads, workload{job: name, clients: threads, pipeline: 1, requests: l.requests * threads / 50})
	}
	add("No rule", "aside", 50, 0)
	add("No rule, 8 threads", "aside", 8, 0)
	add("Hits", "plain", 50, 0)
	add("1% cold", "plain", 50, 0.01)
	add("5% cold", "plain", 50, 0.05)
	for name, d := range map[string]driver{"Lettuce": lettuce, "ioredis": ioredis} {
		compared.subjects = append(compared.subjects,
			subject{name, func(ctx context.Context, w workload) (sample, error) { return d.run(ctx, ways[w.job][0], true, w) }},
			subject{name + ", Levee", func(ctx context.Context, w workload) (sample, error) { return d.run(ctx, ways[w.job][1], false, w) }})
	}
	compared.notes = func(measured results) string {
		table := "| Work | Lettuce | ioredis |\n|---|--:|--:|\n"
		for _, w := range compared.workloads {
			table += fmt.Sprintf("| %s | %s | %s |\n", w.job, measured.against(w, "Lettuce, Levee", "Lettuce"), measured.against(w, "ioredis, Levee", "ioredis"))
		}
		return table
	}
	return compared, nil
}
