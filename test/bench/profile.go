package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
)

// mergeProfiles joins those that the instances have left in dir. One that was killed has left an empty file.
func mergeProfiles(ctx context.Context, dir, path string) error {
	files, err := filepath.Glob(filepath.Join(dir, "*.pprof"))
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file string) bool {
		info, err := os.Stat(file)
		return err != nil || info.Size() == 0
	})
	_, err = output(ctx, "go", append([]string{"tool", "pprof", "-proto", "-output", path}, files...)...)
	return err
}
