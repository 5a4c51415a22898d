package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
)

// A comparison puts every workload on every subject.
type comparison struct {
	title     string
	workloads []workload
	subjects  []subject
	// baselines names the subjects that each get a column of ratios.
	baselines []string
	// notes, if set, returns Markdown to follow the table. A suite that measures
	// sizes has only that.
	notes func(results) string
	// isSummary is set if the notes take the place of the table.
	isSummary bool
}

// A subject is one way to serve a workload. Its run is usually redis-benchmark,
// but may be any load that yields a sample.
type subject struct {
	name string
	run  func(context.Context, workload) (sample, error)
}

// A sample is the result of one run.
type sample struct {
	perSecond float64
	p99Millis float64
	// micros is the processor time that a request has cost in each role.
	micros [roles]float64
	// busy is the share of the run for which the cores were not idle.
	busy float64
}

// perItem turns the sample of requests with n items each into one of items.
func (s sample) perItem(n int) sample {
	s.perSecond *= float64(n)
	for r := range roles {
		s.micros[r] /= float64(n)
	}
	return s
}

type cell struct {
	workload workload
	subject  string
}

type results map[cell][]sample

// measure interleaves the subjects, and starts each round with the next one,
// so that neither drift in the machine's speed nor a place in the order
// favours any of them. A short first round warms them up and is not kept.
func (c comparison) measure(ctx context.Context, rounds int) (results, error) {
	measured := results{}
	for round := range rounds + 1 {
		warmUp := round == 0
		if !warmUp && c.subjects != nil {
			log.Printf("%s: round %d of %d", c.title, round, rounds)
		}
		for _, w := range c.workloads {
			if warmUp {
				w.requests = max(w.requests/10, w.clients*w.pipeline)
			}
			for i := range c.subjects {
				s := c.subjects[(i+round)%len(c.subjects)]
				got, err := s.run(ctx, w)
				if err != nil {
					return nil, fmt.Errorf("%s, %s: %w", s.name, w, err)
				}
				if !warmUp {
					at := cell{w, s.name}
					measured[at] = append(measured[at], got)
				}
			}
		}
	}
	return measured, nil
}

func (c comparison) markdown(measured results) string {
	if c.subjects == nil || c.isSummary {
		return "### " + c.title + "\n\n" + c.notes(measured)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n| Workload | Served by | Requests/s | Range | p99 (ms) | Proxy (µs) | Redis (µs) | MySQL (µs) | Cores busy |", c.title)
	for _, baseline := range c.baselines {
		fmt.Fprintf(&b, " × %s |", baseline)
	}
	fmt.Fprintf(&b, "\n|---|---|%s\n", strings.Repeat("--:|", 7+len(c.baselines)))

	for _, w := range c.workloads {
		for _, s := range c.subjects {
			samples := measured[cell{w, s.name}]
			rates := sorted(samples, rateOf)
			fmt.Fprintf(&b, "| %s | %s | %.0f | %.0f–%.0f | %.2f |", w, s.name, median(rates), rates[0], rates[len(rates)-1], median(sorted(samples, p99Of)))
			for r := range roles {
				fmt.Fprintf(&b, " %.2f |", median(sorted(samples, func(s sample) float64 { return s.micros[r] })))
			}
			fmt.Fprintf(&b, " %.0f%% |", 100*median(sorted(samples, func(s sample) float64 { return s.busy })))
			for _, baseline := range c.baselines {
				fmt.Fprintf(&b, " %.2f |", ratio(samples, measured[cell{w, baseline}], rateOf))
			}
			b.WriteByte('\n')
		}
	}
	if c.notes != nil {
		b.WriteString("\n" + c.notes(measured))
	}
	return b.String()
}

// ratio is the median of each round's ratio. A shared machine changes speed
// between rounds, and two separate medians can come from different speeds.
func ratio(samples, baseline []sample, of func(sample) float64) float64 {
	ratios := make([]float64, len(samples))
	for round := range samples {
		ratios[round] = of(samples[round]) / of(baseline[round])
	}
	slices.Sort(ratios)
	return median(ratios)
}

func rateOf(s sample) float64 { return s.perSecond }
func p99Of(s sample) float64  { return s.p99Millis }
func costOf(s sample) float64 { return s.micros[proxyRole] + s.micros[redisRole] }

func sorted(samples []sample, of func(sample) float64) (figures []float64) {
	for _, s := range samples {
		figures = append(figures, of(s))
	}
	slices.Sort(figures)
	return figures
}

func median(sorted []float64) float64 {
	n := len(sorted)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}
