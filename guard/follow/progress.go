package follow

import (
	"encoding/json"

	"levee/backend"
)

// progress is how far some rules' keys have been invalidated. It is saved in Redis.
type progress struct {
	Position backend.Position `json:"position"`
	// Rules has their IDs, and Unswept those whose keys have still to be swept.
	Rules   []string `json:"rules"`
	Unswept []string `json:"unswept"`
}

func (p progress) encode() string {
	text, _ := json.Marshal(p)
	return string(text)
}

func decodeProgress(source backend.Feed, text string) (progress, error) {
	var saved struct {
		progress
		Position json.RawMessage `json:"position"`
	}
	err := json.Unmarshal([]byte(text), &saved)
	if err == nil {
		saved.progress.Position, err = source.ParsePosition(saved.Position)
	}
	return saved.progress, err
}
