package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard"
)

// A status is all that the page shows. Its times are in milliseconds since 1970.
type status struct {
	UnixMilli int64  `json:"time"`
	Version   string `json:"version"`
	Ready     bool   `json:"ready"`
	// WhyNotReady is empty if Ready.
	WhyNotReady string `json:"whyNotReady"`
	// IsLocal is set if the hot keys and the causes are shown.
	IsLocal    bool              `json:"local"`
	Conditions []conditionStatus `json:"conditions"`
	Instance   series            `json:"instance"`
	Rules      []ruleStatus      `json:"rules"`
}

type conditionStatus struct {
	Level    backend.Level `json:"level"`
	Sentence string        `json:"sentence"`
	Since    int64         `json:"since"`
	Why      string        `json:"why"`
	Cause    string        `json:"cause,omitempty"`
}

type series struct {
	*figures
	History []point `json:"history"`
}

type ruleStatus struct {
	series
	Name        string             `json:"name"`
	Key         string             `json:"key"`
	Mode        config.Mode        `json:"mode"`
	Type        config.Type        `json:"type"`
	Consistency config.Consistency `json:"consistency"`
	Write       config.Write       `json:"write"`
	Fill        config.Fill        `json:"fill"`
	Hot         []hotKey           `json:"hot"`
}

type hotKey struct {
	Key   string `json:"key"`
	Reads int    `json:"reads"`
	// Explain is a command for redis-cli's prompt, or empty if the key is too long.
	Explain string `json:"explain"`
}

// serveStatus leaves out the points up to the time in the parameter after.
func (r *recorder) serveStatus(w http.ResponseWriter, request *http.Request) {
	all, err := gather(r.Metrics)
	if err != nil {
		http.Error(w, "gather metrics: "+err.Error(), http.StatusInternalServerError)
		return
	}
	after, _ := strconv.ParseInt(request.FormValue("after"), 10, 64)
	seriesOf := func(rule string) series { return series{all.of(rule), r.pointsAfter(rule, after)} }
	s := status{
		UnixMilli: time.Now().UnixMilli(), Version: r.Version, WhyNotReady: r.WhyNotReady(), IsLocal: isLocal(request),
		Instance: seriesOf(""), Rules: []ruleStatus{},
	}
	s.Ready, s.Conditions = s.WhyNotReady == "", r.conditions(s.IsLocal)
	running := r.Guard.Rules()
	for _, rule := range r.Guard.Configured() {
		described := ruleStatus{seriesOf(rule.Name), rule.Name, rule.Key.String(), rule.Mode, rule.Type, rule.Consistency, rule.Write, rule.Fill, []hotKey{}}
		if i := slices.IndexFunc(running, func(r *guard.Rule) bool { return r.Name() == rule.Name }); i >= 0 && s.IsLocal {
			for _, hot := range running[i].HotKeys() {
				described.Hot = append(described.Hot, hotKey{printable(hot.Key), hot.Reads, explainCommand(hot)})
			}
		}
		s.Rules = append(s.Rules, described)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s)
}

// printable escapes what JSON would lose and a page would hide or obey: bytes
// that are not UTF-8, control characters and changes of writing direction.
func printable(key string) string {
	quoted := strconv.Quote(key)
	return quoted[1 : len(quoted)-1]
}

var needsEscape = regexp.MustCompile(`[^\w:./@=+-]`)

// explainCommand spells a key so that it stays one argument, and does nothing if it is pasted
// into a shell instead.
func explainCommand(hot guard.HotKey) string {
	switch {
	case hot.IsCut:
		return ""
	case hot.Key != "" && !needsEscape.MatchString(hot.Key):
		return "LEVEE.EXPLAIN " + hot.Key
	}
	escapeBytes := func(char string) string { return strings.ReplaceAll(fmt.Sprintf(" % x", char), " ", `\x`) }
	return `LEVEE.EXPLAIN "` + needsEscape.ReplaceAllStringFunc(hot.Key, escapeBytes) + `"`
}
