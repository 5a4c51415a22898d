// Profiled is Levee, but leaves a profile of its processor time beside its own binary when it stops.
package main

import (
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"

	"levee/internal/cli"
)

func main() {
	file, err := os.CreateTemp(filepath.Dir(os.Args[0]), "*.pprof")
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		log.Fatal(err)
	}
	status := cli.Main("profiled")
	pprof.StopCPUProfile()
	os.Exit(status)
}
