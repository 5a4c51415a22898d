// Bench measures Levee beside direct Redis, twemproxy and HAProxy, on
// throwaway loopback servers, and prints the results as Markdown.
//
// Each suite is one file with one function, listed in [allSuites].
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"levee/test/testserver"
)

// A suite starts the servers it needs in an empty lab and returns what to
// measure on them.
type suite struct {
	name    string
	prepare func(context.Context, *lab) (comparison, error)
}

func allSuites() []suite {
	return []suite{
		{"mix", withServer(onMySQL, mixSuite)},
		{"mix-postgres", withServer(onPostgres, mixSuite)},
		{"relayed", relayedSuite},
		{"cached", cachedSuite},
		{"clientfill", clientFillSuite},
		{"computing", computingSuite},
		{"drivers", driversSuite},
		{"tls", tlsSuite},
		{"cluster", clusterSuite},
		{"relay", relaySuite},
		{"guarded", guardedSuite},
		{"local", localSuite},
		{"hash", hashSuite},
		{"rules", rulesSuite},
		{"void", voidSuite},
		{"filter", filterSuite},
		{"binlog", binlogSuite},
		{"strong", strongSuite},
		{"write", writeSuite},
		{"cold", coldSuite},
		{"collection", collectionSuite},
		{"idle", idleSuite},
		{"index", withServer(onMySQL, indexSuite)},
		{"index-postgres", withServer(onPostgres, indexSuite)},
	}
}

type options struct {
	suites   []suite
	rounds   int
	requests int
	only     string
	levee    string
	chart    string
	profile  string
}

func main() {
	log.SetFlags(0)
	opts := options{suites: slices.DeleteFunc(allSuites(), func(s suite) bool { return s.name == "drivers" })}
	flag.Func("suites", "comma-separated `names` out of "+suiteNames()+" (default all but drivers)", func(names string) (err error) {
		opts.suites, err = chooseSuites(names)
		return err
	})
	flag.IntVar(&opts.rounds, "rounds", 11, "runs of each measurement")
	flag.IntVar(&opts.requests, "requests", 30_000, "requests in a run of 50 clients; other workloads scale it to take about as long")
	flag.StringVar(&opts.only, "only", "", "`text` in the names of the rows to run, of the suites relayed, cached, clientfill, computing, tls and cluster")
	flag.StringVar(&opts.levee, "levee", "", "`path` of the Levee binary (default: build this checkout)")
	flag.StringVar(&opts.chart, "chart", "", "`path` at which the suite mix draws its results, as SVG")
	flag.StringVar(&opts.profile, "profile", "", "`path` at which to save a profile of Levee over all the suites")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(ctx context.Context, opts options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; choose suites with -suites", flag.Arg(0))
	}
	if opts.rounds < 1 || opts.requests < 1000 {
		return errors.New("use -rounds 1 or more, and -requests 1000 or more: redis-benchmark times a run in whole milliseconds")
	}
	dir, removeDir, err := testserver.TempDir()
	if err != nil {
		return err
	}
	defer removeDir()

	if opts.levee == "" {
		opts.levee, err = buildLevee(ctx, dir, opts.profile != "")
		if err != nil {
			return err
		}
	}
	machine, err := describeMachine(ctx, opts.levee)
	if err != nil {
		return err
	}
	fmt.Printf("%s\nMedians of %d interleaved rounds, each ratio taken within its round, with %d-byte values. Clients and servers share the machine.\n",
		machine, opts.rounds, valueSize)

	for _, s := range opts.suites {
		if err := runSuite(ctx, s, opts, dir); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if opts.profile != "" {
		return mergeProfiles(ctx, dir, opts.profile)
	}
	return nil
}

func runSuite(ctx context.Context, s suite, opts options, dir string) error {
	l := &lab{dir: dir, leveePath: opts.levee, chartPath: opts.chart, requests: opts.requests, only: opts.only}
	defer l.close()

	c, err := s.prepare(ctx, l)
	if err != nil {
		return err
	}
	measured, err := c.measure(ctx, opts.rounds)
	if err != nil {
		return err
	}
	fmt.Print("\n", c.markdown(measured))
	return nil
}

func chooseSuites(names string) ([]suite, error) {
	all := allSuites()
	var chosen []suite
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(s suite) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no suite is named %q; choose from %s", name, suiteNames())
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func suiteNames() string {
	var names []string
	for _, s := range allSuites() {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}
