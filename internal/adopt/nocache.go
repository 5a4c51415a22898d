package adopt

import (
	"regexp"
	"slices"

	"levee/internal/adopt/infer"
)

var (
	wordStart = regexp.MustCompile(`([a-z])([A-Z])`)
	namesLock = regexp.MustCompile(`(?i)(^|[^a-z])(locks?|redlock|mutex|lease|semaphore)($|[^a-z])`)
)

// whyNoCache says why the keys may be no cache although their values equal the rows, or is empty.
func (d *draft) whyNoCache() string {
	key := d.Rule.Key
	switch {
	case d.compared == nil:
		return ""
	case namesLock.MatchString(wordStart.ReplaceAllString(key.Prefix()+":"+key.Suffix(), "$1 $2")):
		return "The keys look like locks. Levee would load one again after its release."
	case slices.ContainsFunc(key.Names(), infer.LooksSecret):
		return "The keys look like logins. Levee would load one again after it has expired or been deleted."
	case d.MayBeCounter:
		return "The values look like counters: numbers that never expire. Loading one again would lose its changes."
	}
	return ""
}
