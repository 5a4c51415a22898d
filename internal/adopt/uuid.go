package adopt

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"levee/backend"
	"levee/backend/catalog"
	"levee/config"
)

// fitUUIDs gives each placeholder whose keys are UUIDs the format under which the most of them
// have a row. It returns the source of the changed rule.
func fitUUIDs(ctx context.Context, db catalog.Catalog, rule *config.Rule, source catalog.Source, keys []sample) (catalog.Source, error) {
	for place, name := range rule.IDNames() {
		uuids := filter(keys, func(s sample) bool { return backend.IsUUID([]byte(s.id[place])) })
		if len(uuids) == 0 && rule.IDs[name].Format == "" {
			continue
		}
		best, err := rateFormat(ctx, source, place, uuids)
		if err != nil {
			return nil, err
		}
		for _, format := range []config.IDFormat{config.UUID, config.SwappedUUID} {
			other, check := *rule, rule.IDs[name]
			check.Format = format
			other.IDs = map[string]config.IDCheck{}
			maps.Copy(other.IDs, rule.IDs)
			other.IDs[name] = check
			otherSource, err := db.Inspect(ctx, backend.Unlimited{}, other)
			if _, isUnfit := errors.AsType[*backend.RuleError](err); isUnfit {
				continue
			}
			if err != nil {
				return nil, err
			}
			rating, err := rateFormat(ctx, otherSource, place, uuids)
			if err != nil {
				return nil, err
			}
			if rating > best {
				best, source, rule.IDs = rating, otherSource, other.IDs
			}
		}
	}
	return source, nil
}

// rateFormat counts the keys that have a row. Without any keys, it counts the table's first IDs,
// but returns 0 unless each is a UUID with a valid version digit.
func rateFormat(ctx context.Context, source backend.Source, place int, keys []sample) (n int, err error) {
	if len(keys) > 0 {
		withRow, _, err := splitByRow(ctx, source, keys)
		return len(withRow), err
	}
	const versionAt = len("xxxxxxxx-xxxx-")
	ids, err := firstIDs(ctx, source)
	for _, id := range ids {
		if !backend.IsUUID([]byte(id[place])) || id[place][versionAt] < '1' || id[place][versionAt] > '8' {
			return 0, err
		}
	}
	return len(ids), err
}

// uuidStorage says how a column holds the UUIDs of a format.
func uuidStorage(format config.IDFormat, column catalog.Column) string {
	switch {
	case format == config.SwappedUUID:
		return "the table has them as UUID_TO_BIN(id, 1)"
	case column.Type == catalog.Bytes:
		return "the table has them in 16 bytes"
	case column.Length == 32:
		return "the table has them without dashes"
	}
	return "the table has them in upper case"
}

// checkUUIDs fails if another format finds rows for keys that are absent under the rule's format.
func (c *checker) checkUUIDs(ctx context.Context, b boundRule, found survey) {
	fitted, keys := *b.Rule, found.someOfEachType()
	if len(keys) == 0 {
		return
	}
	if _, err := fitUUIDs(ctx, c.db, &fitted, b.source, keys); err != nil {
		c.warn(err.Error(), c.databaseFix())
	}
	for _, name := range b.Key.Names() {
		if format := fitted.IDs[name].Format; format != b.IDs[name].Format {
			c.fail(fmt.Sprintf("the table spells the UUIDs of {%s} otherwise than the rule expects, so rows would be absent, and their values deleted", name),
				fmt.Sprintf("set ids: {%s: {format: %s}}", name, format))
		}
	}
}
