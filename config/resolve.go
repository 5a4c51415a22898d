package config

import (
	"fmt"
	"regexp"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// A node is a YAML value whose aliases and merge keys have been replaced. The zero node is null.
type node struct {
	kind nodeKind
	// name is set for an entry of a mapping, and line is then the name's.
	name string
	line int
	// text is a scalar as it was written, because its setting decides its type.
	text string
	// isLiteral is set for a scalar that YAML itself would read as a number or a boolean.
	isLiteral bool
	children  []node
}

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mappingNode
)

type anchor struct {
	target node
	size   int
}

// resolve turns the parser's tree into nodes. It returns null after a mistake.
//
// The library's decoder would do this too, but it loses the lines, reads 007 as 7,
// stops at the first mistake and quotes the file in its errors.
func (d *document) resolve(n ast.Node, path string) node {
	written := n.GetToken()
	d.size += nodeSize + len(written.Value)
	resolved := node{line: written.Position.Line}
	switch n := n.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		before := d.size
		resolved = d.resolve(n.Value, path)
		d.anchors[n.Name.GetToken().Value] = anchor{resolved, d.size - before}
	case *ast.AliasNode:
		return d.resolveAlias(n.Value.GetToken().Value, resolved.line, path)
	case *ast.TagNode:
		return d.resolveTag(n, path)
	case *ast.SequenceNode:
		resolved.kind = listNode
		for i, item := range n.Values {
			resolved.children = append(resolved.children, d.resolve(item, itemPath(path, i)))
		}
	case *ast.MappingNode:
		resolved.kind, resolved.children = mappingNode, d.resolveEntries(n.Values, path)
	case *ast.LiteralNode:
		d.size += len(n.Value.Value)
		resolved.kind, resolved.text = scalarNode, n.Value.Value
	case ast.ScalarNode:
		resolved.kind, resolved.text = scalarNode, written.Value
		resolved.isLiteral = isLiteral(written)
	default:
		d.fail(resolved.line, path, "this YAML form has no meaning here; write name: value")
	}
	return resolved
}

// isLiteral allows for the lexer, which takes an integer beyond 64 bits for an unquoted string.
func isLiteral(t *token.Token) bool {
	if t.Type == token.StringType {
		return digits.MatchString(t.Value)
	}
	return t.Type == token.IntegerType || t.Type == token.FloatType || t.Type == token.BoolType
}

var digits = regexp.MustCompile(`^-?\d+$`)

// resolveTag allows only !!str, which makes a scalar a string whatever it looks like.
func (d *document) resolveTag(tag *ast.TagNode, path string) node {
	if tag.Start.Value != "!!str" {
		return d.fail(tag.Start.Position.Line, path, "a value that starts with ! is a YAML tag; remove the tag, or quote the value")
	}
	if anchored, ok := tag.Value.(*ast.AnchorNode); ok {
		tag.Value, anchored.Value = anchored.Value, tag // an alias stands for the tag too
		return d.resolve(anchored, path)
	}
	resolved := d.resolve(tag.Value, path)
	if written := tag.Value.GetToken(); written.Type == token.NullType {
		resolved.kind, resolved.text = scalarNode, written.Value
	}
	resolved.isLiteral = false
	return resolved
}

// resolveAlias reports only the first alias that passes maxResolvedSize.
func (d *document) resolveAlias(name string, line int, path string) node {
	a, isDefined := d.anchors[name]
	switch {
	case !isDefined:
		return d.fail(line, path, "a value that starts with * is an alias, and no anchor above has its name; quote the value, or define the anchor first")
	case d.size > maxResolvedSize:
		return node{line: line}
	}
	d.size += a.size
	if d.size > maxResolvedSize {
		return d.fail(line, path, "the aliases stand for more than the limit of 16 MiB; do not nest them")
	}
	return a.target
}

// resolveEntries lets a mapping's own entries win over merged ones, and earlier
// merges over later ones.
func (d *document) resolveEntries(pairs []*ast.MappingValueNode, path string) []node {
	var entries, merged []node
	lines := map[string]int{}
	for _, pair := range pairs {
		if pair.Key.IsMergeKey() {
			merged = append(merged, d.resolveMerge(pair, path)...)
			continue
		}
		key := d.resolve(pair.Key, path)
		at := fieldPath(path, key.text)
		if first, isSet := lines[key.text]; isSet {
			d.fail(key.line, at, fmt.Sprintf("already set on line %d; keep one", first))
		}
		entry := d.resolve(pair.Value, at)
		entry.name, entry.line = key.text, key.line
		entries = append(entries, entry)
		lines[key.text] = key.line
	}
	for _, e := range merged {
		if _, isSet := lines[e.name]; !isSet {
			entries = append(entries, e)
			lines[e.name] = e.line
		}
	}
	return entries
}

func (d *document) resolveMerge(pair *ast.MappingValueNode, path string) (entries []node) {
	value := d.resolve(pair.Value, path)
	sources := []node{value}
	if value.kind == listNode {
		sources = value.children
	}
	for _, source := range sources {
		if source.kind == scalarNode || source.kind == listNode {
			d.fail(pair.Key.GetToken().Position.Line, path, "<< merges settings; give it an alias of a section, as in <<: *shop")
		}
		entries = append(entries, source.children...)
	}
	return entries
}
