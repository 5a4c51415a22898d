// Package contract holds the tests that keep the fakes true. Each case of
// backend.Cache runs on the fake, on one Redis and, where that may differ, on a
// cluster. With -short it runs on the fake alone.
package contract
