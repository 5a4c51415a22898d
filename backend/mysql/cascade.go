package mysql

import (
	"context"
	"slices"
	"strings"

	"levee/backend/catalog"
	"levee/backend/mysql/binlog"
	"levee/backend/sqlsource"
	"levee/config"
)

// This file works out which keys a cascade reaches. The server logs only the parent's row, so:
//
//	the foreign key has all the columns of the ID   → the parent's row gives the ID
//	a table rule's load can select the foreign key  → the parent's row gives a tag
//	anything else, and any grandparent              → the rule is swept

// givesID reports whether a parent's row spells out the named columns of its children.
func (fk foreignKey) givesID(names []string, rule *config.Rule, child sqlsource.Columns) bool {
	for _, name := range names {
		c, _ := child.Find(name)
		// A child may spell text otherwise than its parent does. The key has one spelling of a UUID.
		family := families[parseType(c.SQLType).base]
		if fk.indexOf(name) < 0 || family == catalog.Enum || (family == catalog.Text && rule.IDs[name].Format == "") {
			return false
		}
	}
	return len(names) > 0
}

func (fk foreignKey) indexOf(column string) int {
	return slices.IndexFunc(fk.columns, func(name string) bool { return strings.EqualFold(name, column) })
}

// parentKey returns the columns by which a rule's values are tagged for a foreign key of its own table, or nil.
// Pages get no tags, because a row that goes moves the rows of all later pages.
func (srv *serverSettings) parentKey(rule *config.Rule, fk foreignKey, child sqlsource.Columns) (pk sqlsource.ParentKey) {
	if !fk.cascades() || rule.Query != "" || rule.Page != "" || fk.givesID(rule.KeyColumns(), rule, child) {
		return nil
	}
	for _, name := range fk.columns {
		c, _ := child.Find(name)
		k, err := srv.NewKey(c, config.IDCheck{})
		isPlainText := strings.HasSuffix(c.Collation, "_bin") || foldsASCII.MatchString(c.Collation)
		if err != nil || k.Ordinal != "" || (k.Collated && !isPlainText) {
			return nil
		}
		pk = append(pk, k)
	}
	return pk
}

func (srv *serverSettings) parentKeys(rule *config.Rule, foreignKeys []foreignKey, child sqlsource.Columns) (all sqlsource.ParentKeys) {
	for _, fk := range foreignKeys {
		if pk := srv.parentKey(rule, fk, child); pk != nil {
			all = append(all, pk)
		}
	}
	return all
}

// A child is a watched table, whose parents have to be watched too.
type child struct {
	rule *config.Rule
	definition
	// watch is the table's own, and keyColumns names its Keys.
	watch      binlog.Watch
	keyColumns []string
}

// watchParents watches every table from which a change can cascade to c.
func (w *watchPlanner) watchParents(ctx context.Context, c child, seen map[sqlsource.TableName]bool) error {
	for _, fk := range c.parents {
		parent, err := w.definitionOf(ctx, fk.parent)
		if err != nil {
			return err
		}
		w.watches = append(w.watches, w.parentWatch(c, fk, parent))
		if seen[fk.parent] {
			continue
		}
		seen[fk.parent] = true
		if err := w.watchParents(ctx, child{rule: c.rule, definition: parent, watch: binlog.Watch{Rule: c.watch.Rule}}, seen); err != nil {
			return err
		}
	}
	return nil
}

func (w *watchPlanner) parentWatch(c child, fk foreignKey, parent definition) binlog.Watch {
	cascade := &binlog.Cascade{OnDelete: fk.onDelete}
	for _, name := range fk.referenced {
		if fk.onUpdate {
			cascade.OnUpdate = append(cascade.OnUpdate, parent.place(name))
		}
	}
	if parent.isVersioned && fk.onDelete {
		cascade.OnUpdate = []int{-1} // a delete is logged as an update
	}
	watch := binlog.Watch{Rule: c.watch.Rule, Table: fk.parent, Cascade: cascade, Columns: len(parent.columns), HiddenLast: isMariaDB(w.identity)}
	if !fk.hasSameTypes(c.definition, parent) {
		return watch
	}
	columns := columnsIn(c.columns)
	if c.watch.Keys != nil && fk.givesID(c.keyColumns, c.rule, columns) {
		for n, name := range c.keyColumns {
			k := parent.loggedKey(fk.referenced[fk.indexOf(name)])
			k.Format = c.watch.Keys[n].Format
			watch.Keys = append(watch.Keys, k)
		}
		watch.Lookup, cascade.MapsDeletes, cascade.MapsUpdates = c.watch.Lookup, true, true
	} else if pk := w.server.parentKey(c.rule, fk, columns); pk != nil && c.watch.Own && c.allowsTags() {
		watch.Keys, watch.Tag = sqlsource.Map(fk.referenced, parent.loggedKey), pk.Tag
		keepsRows := !w.mayMoveRows(c.rule, fk, columns)
		cascade.MapsUpdates, cascade.MapsDeletes = keepsRows && !c.rule.FilledByClient(), keepsRows || !fk.setsOnDelete
	}
	return watch
}

// allowsTags is false if a value that the application computes may have several rows. Such a value is tagged only after its
// SET, and a row that a cascade has taken until then would go unnoticed. So would a parent's new key, which therefore sweeps.
func (c child) allowsTags() bool {
	if !c.rule.FilledByClient() {
		return true
	}
	primary, primaryInKey := 0, 0
	for _, column := range c.columns {
		isInKey := slices.ContainsFunc(c.keyColumns, func(name string) bool { return strings.EqualFold(name, column["Field"]) })
		if isInKey && column["Key"] == "UNI" {
			return true
		}
		if column["Key"] == "PRI" {
			primary++
			if isInKey {
				primaryInKey++
			}
		}
	}
	return primary > 0 && primaryInKey == primary
}

// hasSameTypes reports whether equal values of a child and its parent are spelt alike, apart from their collation.
func (fk foreignKey) hasSameTypes(child, parent definition) bool {
	for n := range fk.columns {
		own, isOwnKnown := columnsIn(child.columns).Find(fk.columns[n])
		other, isOtherKnown := columnsIn(parent.columns).Find(fk.referenced[n])
		a, b := parseType(own.SQLType), parseType(other.SQLType)
		isText := families[a.base] == catalog.Text && families[b.base] == catalog.Text
		isSame := a.base == b.base && a.unsigned == b.unsigned && (a.base != "binary" || a.size == b.size)
		if !isOwnKnown || !isOtherKnown || own.Collation != other.Collation || (!isText && !isSame) {
			return false
		}
	}
	return true
}

// mayMoveRows reports whether a new value in the foreign key may bring a row into a value that lacked it,
// and so lacks its tag.
func (w *watchPlanner) mayMoveRows(rule *config.Rule, fk foreignKey, columns sqlsource.Columns) bool {
	choice, err := sqlsource.RuleFacts(w.server, &config.Rule{Key: rule.Key, IDs: rule.IDs, Where: rule.Where, OrderBy: rule.OrderBy})
	if err != nil || rule.Limit > 0 {
		return true
	}
	return slices.ContainsFunc(columns, func(c sqlsource.Column) bool {
		return choice.Names[strings.ToLower(c.Name)] && (c.Generated || fk.indexOf(c.Name) >= 0)
	})
}
