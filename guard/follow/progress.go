package follow

import (
	"encoding/json"

	"levee/backend"
)

// progress is how far a rule's keys have been invalidated. It is saved in Redis,
// where other releases of Levee read it too, so its JSON must not change.
type progress struct {
	Position backend.Position `json:"position"`
	// Sweep is set if the keys have still to be swept.
	Sweep bool `json:"sweep"`
}

func (p progress) encode() string {
	text, _ := json.Marshal(p)
	return string(text)
}

func decodeProgress(source backend.Log, text string) (progress, error) {
	var saved struct {
		Position json.RawMessage `json:"position"`
		Sweep    bool            `json:"sweep"`
	}
	if err := json.Unmarshal([]byte(text), &saved); err != nil {
		return progress{}, err
	}
	position, err := source.ParsePosition(saved.Position)
	return progress{Position: position, Sweep: saved.Sweep}, err
}
