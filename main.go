// Levee is a Redis-compatible front server that reads through to MySQL.
package main

import (
	"os"

	"levee/internal/cli"
)

// version is set when a release is built.
var version string

func main() { os.Exit(cli.Main(version)) }
