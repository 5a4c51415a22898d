package value

import (
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

	"levee/backend"
)

// ErrPlace says that a column cannot give a sorted set's member its score or coordinates.
var ErrPlace = errors.New("cannot place a member")

// checkPlaces makes sure that the score and the coordinates are numbers. A score may also be a time.
func (l *Layout) checkPlaces() error {
	for _, i := range []int{l.score, l.lon, l.lat} {
		if i < 0 {
			continue
		}
		if t := l.Fields[i].Type; t != Number && t != Bits && (i != l.score || (t != DateTime && t != Timestamp)) {
			return fmt.Errorf("%s is no number, and so %w", l.Fields[i].Name, ErrPlace)
		}
	}
	return nil
}

// appendHash leaves out the NULLs.
func (l *Layout) appendHash(dst []byte, row []driver.Value) []byte {
	for _, c := range l.format.settings.Constants {
		text := c.JSON
		_ = json.Unmarshal([]byte(c.JSON), &text) // only a string loses its quotes
		dst = backend.AppendItem(backend.AppendItem(dst, []byte(c.Name)), []byte(text))
	}
	for i, field := range l.Fields {
		if row[i] != nil {
			dst = backend.AppendItem(backend.AppendItem(dst, []byte(field.Name)), l.format.appendText(nil, field, row[i]))
		}
	}
	return dst
}

// addHashField leaves out a row whose field or value is NULL, or whose field an earlier row has taken.
func (l *Layout) addHashField(b *Builder, row []driver.Value) {
	if row[l.hashField] == nil {
		return
	}
	name := l.format.appendText(nil, l.Fields[l.hashField], row[l.hashField])
	element := l.appendElement(nil, row)
	if element == nil || b.hashFields[string(name)] {
		return
	}
	if b.hashFields == nil {
		b.hashFields = map[string]bool{}
	}
	b.hashFields[string(name)] = true
	b.Value = backend.AppendItem(backend.AppendItem(b.Value, name), element)
}

// addMember leaves out a row whose member, score or coordinate is NULL, or whose coordinates Redis cannot store.
func (l *Layout) addMember(b *Builder, row []driver.Value) {
	member := l.appendElement(nil, row)
	score, isOnMap := l.scoreOf(row)
	if !isOnMap {
		b.OffMap = member
	}
	if member == nil || !isOnMap || math.IsNaN(score) {
		return
	}
	if l.score >= 0 || l.lon >= 0 {
		b.Value = backend.AppendItem(b.Value, strconv.AppendFloat(nil, score, 'g', 17, 64))
	}
	b.Value = backend.AppendItem(b.Value, member)
}

// scoreOf returns a row's score in a sorted set. It is NaN if a column is NULL.
func (l *Layout) scoreOf(row []driver.Value) (score float64, isOnMap bool) {
	number := func(i int) float64 { return l.format.number(l.Fields[i], row[i]) }
	switch {
	case l.score >= 0:
		return number(l.score), true
	case l.lon >= 0:
		return geoScore(number(l.lon), number(l.lat))
	}
	return 0, true
}

// geoScore is the score that GEOADD gives a place: 26 bits of each coordinate, interleaved.
func geoScore(lon, lat float64) (score float64, isOnMap bool) {
	const maxLon, maxLat, bits = 180, 85.05112878, 26
	switch {
	case math.IsNaN(lon) || math.IsNaN(lat):
		return math.NaN(), true
	case math.Abs(lon) > maxLon || math.Abs(lat) > maxLat:
		return 0, false
	}
	x, y := uint64((lon+maxLon)/(2*maxLon)*(1<<bits)), uint64((lat+maxLat)/(2*maxLat)*(1<<bits))
	var hash uint64
	for bit := range bits + 1 { // the edge of the map needs one more bit
		hash |= (y>>bit&1)<<(2*bit) | (x>>bit&1)<<(2*bit+1)
	}
	return float64(hash), true
}
