// Package database holds the contract of a database and its change feed. The same tests run on
// the fake and on each kind of real server, so the fake stays true and no kind promises less
// than another. With -short they run on the fake alone.
//
// To add a kind, write a harness for it, and list that in kinds.
package database
