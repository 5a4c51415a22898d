package adopt

import (
	"regexp"
	"slices"
	"strings"

	"levee/config"
	"levee/guard/compare"
	"levee/internal/adopt/infer"
)

var (
	wordStart = regexp.MustCompile(`([a-z])([A-Z])`)
	namesLock = anyWord(`locks?|redlock|mutex|lease|semaphore`)
)

// Words of keys whose values are the application's own data.
var (
	namesLogin   = anyWord(`sessions?|sess|logins?|tokens?|oauth|jwt|sso|csrf|xsrf|nonces?|otp|captchas?|(auth|sms|verify|verification|email|reset)[ _:-]?codes?|(password|pwd)[ _:-]?resets?`)
	namesCounter = anyWord(`counters?|cnt|rate[ _:-]?limit(s|er)?|throttl(e|ed|ing)|quotas?|attempts|timer|idempoten(t|cy)`)
	// namesState has things that some applications keep only in Redis, and others in a table.
	namesState = anyWord(`carts?|baskets?|drafts?|queues?|jobs?|tasks?|wizard|checkout|online|presence|history|recent(ly)?|unread|inbox|pending`)

	// sessionFields are in the sessions of Django, Spring Security, Laravel and Rails.
	sessionFields = regexp.MustCompile(`_auth_user_id|_csrftoken|SPRING_SECURITY_CONTEXT|"_token"|_csrf_token|warden\.user`)
)

func anyWord(words string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[^a-z])(` + words + `)($|[^a-z])`)
}

// whyOwnData says what some strings look like if they may be no cache, or is empty. Under fill: client, a change
// to a row would delete such keys, and nothing could compute them again.
func whyOwnData(values []sample) string {
	switch why := whyOwnKeys(values); {
	case why != "":
		return why
	case slices.ContainsFunc(values, func(s sample) bool { return sessionFields.Match(s.value) }):
		return "The values look like sessions"
	case most(values, func(s sample) bool { return compare.IsNumber(s.value) }):
		return "The values are plain numbers, and look like counters or locks"
	}
	return ""
}

// whyOwnKeys is whyOwnData by the keys alone.
func whyOwnKeys(keys []sample) string {
	say := func(words *regexp.Regexp) bool {
		return most(keys, func(s sample) bool { return wordIn(s.key, words) != "" })
	}
	switch {
	case say(namesLock):
		return "The keys look like locks"
	case say(namesLogin):
		return "The keys look like logins"
	case say(namesCounter):
		return "The keys look like counters or limits"
	}
	return ""
}

// whyNoCacheOf is whyOwnData for the values under a rule, whose table and columns tell more.
func whyNoCacheOf(rule *config.Rule, values []sample) string {
	namesOtherState := func(s sample) bool {
		word := wordIn(s.key, namesState)
		return word != "" && !strings.Contains(infer.Fold(rule.Table), stem(word))
	}
	switch {
	case slices.ContainsFunc(rule.Key.Names(), infer.LooksSecret):
		return "The keys look like logins"
	case most(values, namesOtherState):
		return "The keys look like data that only Redis has, such as carts and drafts"
	}
	return whyOwnData(values)
}

// wordIn returns the first of some words that a key has, or "".
func wordIn(key string, words *regexp.Regexp) string {
	if match := words.FindStringSubmatch(wordStart.ReplaceAllString(ownPart(key), "$1 $2")); match != nil {
		return match[2]
	}
	return ""
}

func most(samples []sample, is func(sample) bool) bool {
	return 2*len(filter(samples, is)) > len(samples)
}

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
