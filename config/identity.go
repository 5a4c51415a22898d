package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
)

// An Identity tells apart the definitions that instances give to one rule's name, as during a
// rolling restart or beside a canary. Both parts are digests, in letters and digits.
type Identity struct {
	// Definition covers every setting that decides which rows a key stands for, and its value.
	Definition string
	// Target covers only the table, and the keys that name its rows.
	Target string
}

// IdentityOn returns the rule's identity on its database.
func (r *Rule) IdentityOn(database Database) Identity {
	schema, table := database.schema(), r.Table
	if !strings.Contains(table, ".") {
		table = schema + "." + table
	}
	target := Digest(r.Database, table, r.Key.String())

	value, zone := r.Value, ""
	if value.Zone != nil {
		value.Zone, zone = nil, value.Zone.String()
	}
	ids, _ := json.Marshal(r.IDs)
	rows := Digest(schema, r.Query, r.Where, r.OrderBy, r.Page, fmt.Sprint(r.Many, r.Limit), string(ids), fmt.Sprintf("%q", r.AlsoReads))
	// Consistency counts, because only a strong rule keeps clients from storing values of their own.
	form := Digest(fmt.Sprintf("%q", r.Columns), fmt.Sprint(r.Type, value, zone, r.Consistency))
	if r.FilledByClient() {
		form = Digest(form, r.MaxLag.String())
	}
	return Identity{Definition: Digest(target, rows, form), Target: target}
}

// Label returns the name by which all instances on one Redis know the database.
func (d Database) Label() string { return cmp.Or(d.Name, d.schema()) }

// LoginTag changes with the DSN's user and server, and with nearly any change of the password. It
// includes only one byte of the password's digest, so it gives no password away.
func (d Database) LoginTag() string {
	withoutParameters := func(dsn Secret) string {
		return string(dsn[:strings.LastIndexByte(string(dsn), '/')+1])
	}
	return Digest(withoutParameters(d.WithoutPassword().DSN), Digest(withoutParameters(d.DSN))[:2])
}

// Digest returns a hash of the texts, as sixteen hexadecimal digits.
func Digest(texts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", texts))
	return fmt.Sprintf("%x", sum[:8])
}
