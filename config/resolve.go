package config

import (
	"fmt"
	"slices"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// A node is a YAML value whose aliases and merge keys have been replaced. The zero node is null.
type node struct {
	kind nodeKind
	line int
	// text is a scalar as it was written, because its setting decides its type.
	text string
	// isLiteral is set for a scalar that YAML itself would read as a number or a boolean.
	isLiteral bool
	items     []node
	entries   []entry
}

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mappingNode
)

// An entry is one name and value of a mapping. line is the name's.
type entry struct {
	name  string
	line  int
	value node
}

// A resolver turns the parser's tree into nodes.
//
// The library's decoder would do this too, but it loses the lines, reads 007 as 7,
// stops at the first mistake and quotes the file in its errors.
type resolver struct {
	anchors  map[string]anchor
	problems []problem
	// size is the size of the document so far, with its aliases written out.
	size int
}

type anchor struct {
	target node
	size   int
}

func (r *resolver) fail(line int, path, text string) {
	r.problems = append(r.problems, problem{line, path, text})
}

// resolve returns null after a mistake.
func (r *resolver) resolve(n ast.Node, path string) node {
	written := n.GetToken()
	r.size += nodeSize + len(written.Value)
	resolved := node{line: written.Position.Line}
	switch n := n.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		before := r.size
		resolved = r.resolve(n.Value, path)
		r.anchors[n.Name.GetToken().Value] = anchor{resolved, r.size - before}
	case *ast.AliasNode:
		if a, ok := r.anchors[n.Value.GetToken().Value]; ok {
			return r.resolveAlias(resolved.line, a, path)
		}
		r.fail(resolved.line, path, "a value that starts with * is an alias, and no anchor above has its name; quote the value, or define the anchor first")
	case *ast.TagNode:
		if n.Start.Value == "!!str" {
			return r.resolve(n.Value, path)
		}
		r.fail(resolved.line, path, "a value that starts with ! is a YAML tag; remove the tag, or quote the value")
	case *ast.SequenceNode:
		resolved.kind = listNode
		for i, item := range n.Values {
			resolved.items = append(resolved.items, r.resolve(item, itemPath(path, i)))
		}
	case *ast.MappingNode:
		resolved.kind, resolved.entries = mappingNode, r.resolveEntries(n.Values, path)
	case *ast.LiteralNode:
		r.size += len(n.Value.Value)
		resolved.kind, resolved.text = scalarNode, n.Value.Value
	case ast.ScalarNode:
		resolved.kind, resolved.text = scalarNode, written.Value
		resolved.isLiteral = slices.Contains([]token.Type{token.IntegerType, token.FloatType, token.BoolType}, written.Type)
	default:
		r.fail(resolved.line, path, "this YAML form has no meaning here; write name: value")
	}
	return resolved
}

// resolveAlias reports only the first alias that passes maxResolvedSize.
func (r *resolver) resolveAlias(line int, a anchor, path string) node {
	if r.size <= maxResolvedSize {
		r.size += a.size
		if r.size <= maxResolvedSize {
			return a.target
		}
		r.fail(line, path, "the aliases stand for more than the limit of 16 MiB; do not nest them")
	}
	return node{line: line}
}

// resolveEntries lets a mapping's own entries win over merged ones, and earlier
// merges over later ones.
func (r *resolver) resolveEntries(pairs []*ast.MappingValueNode, path string) []entry {
	var entries, merged []entry
	lines := map[string]int{}
	for _, pair := range pairs {
		if pair.Key.IsMergeKey() {
			merged = append(merged, r.resolveMerge(pair, path)...)
			continue
		}
		key := r.resolve(pair.Key, path)
		at := fieldPath(path, key.text)
		if first, isSet := lines[key.text]; isSet {
			r.fail(key.line, at, fmt.Sprintf("already set on line %d; keep one", first))
		}
		entries = append(entries, entry{key.text, key.line, r.resolve(pair.Value, at)})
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

func (r *resolver) resolveMerge(pair *ast.MappingValueNode, path string) (entries []entry) {
	value := r.resolve(pair.Value, path)
	sources := []node{value}
	if value.kind == listNode {
		sources = value.items
	}
	for _, source := range sources {
		if source.kind == scalarNode || source.kind == listNode {
			r.fail(pair.Key.GetToken().Position.Line, path, "<< merges settings; give it an alias of a section, as in <<: *shop")
		}
		entries = append(entries, source.entries...)
	}
	return entries
}
