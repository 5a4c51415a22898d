package config

import (
	"fmt"
	"slices"

	"github.com/goccy/go-yaml/ast"
)

// A resolver replaces the aliases and merge keys in the parser's tree, which then
// has only nulls, strings, sequences and mappings. Every scalar becomes the string
// that was written, because its setting decides its type.
//
// The library's decoder would do this too, but it loses the lines, reads 007 as 7,
// stops at the first mistake and quotes the file in its errors.
type resolver struct {
	anchors  map[string]anchor
	problems []problem
	// size is that of the document so far, with its aliases written out.
	size int
}

type anchor struct {
	target ast.Node
	size   int
}

func (r *resolver) fail(at ast.Node, path, text string) {
	r.problems = append(r.problems, problem{lineOf(at), path, text})
}

// resolve changes n in place, and returns what stands for it: null after a mistake.
func (r *resolver) resolve(n ast.Node, path string) ast.Node {
	r.size += nodeSize + len(n.GetToken().Value)
	switch n := n.(type) {
	case *ast.NullNode:
		return n
	case *ast.AnchorNode:
		before := r.size
		target := r.resolve(n.Value, path)
		r.anchors[n.Name.GetToken().Value] = anchor{target, r.size - before}
		return target
	case *ast.AliasNode:
		if a, ok := r.anchors[n.Value.GetToken().Value]; ok {
			return r.resolveAlias(n, a, path)
		}
		r.fail(n, path, "a value that starts with * is an alias, and no anchor above has its name; quote the value, or define the anchor first")
	case *ast.TagNode:
		if n.Start.Value == "!!str" {
			return r.resolve(n.Value, path)
		}
		r.fail(n, path, "a value that starts with ! is a YAML tag; remove the tag, or quote the value")
	case *ast.SequenceNode:
		for i, item := range n.Values {
			n.Values[i] = r.resolve(item, itemPath(path, i))
		}
		return n
	case *ast.MappingNode:
		n.Values = r.resolvePairs(n.Values, path)
		return n
	case *ast.LiteralNode:
		r.size += len(n.Value.Value)
		return stringAt(n, n.Value.Value)
	case ast.ScalarNode:
		return ast.String(n.GetToken())
	default:
		r.fail(n, path, "this YAML form has no meaning here; write name: value")
	}
	return ast.Null(n.GetToken())
}

func (r *resolver) resolveAlias(alias ast.Node, a anchor, path string) ast.Node {
	if r.size <= maxResolvedSize {
		r.size += a.size
		if r.size <= maxResolvedSize {
			return a.target
		}
		r.fail(alias, path, "the aliases stand for more than the limit of 16 MiB; do not nest them")
	}
	return ast.Null(alias.GetToken())
}

// resolvePairs lets a mapping's own pairs win over merged ones, and earlier
// merges over later ones.
func (r *resolver) resolvePairs(written []*ast.MappingValueNode, path string) []*ast.MappingValueNode {
	var pairs, merged []*ast.MappingValueNode
	byName := map[string]*ast.MappingValueNode{}
	for _, pair := range written {
		if pair.Key.IsMergeKey() {
			merged = append(merged, r.resolveMerge(pair, path)...)
			continue
		}
		key := r.resolve(pair.Key, path)
		name := textOf(key)
		at := fieldPath(path, name)
		if first := byName[name]; first != nil {
			r.fail(key, at, fmt.Sprintf("already set on line %d; keep one", lineOf(first.Key)))
		}
		pair.Key, pair.Value = stringAt(key, name), r.resolve(pair.Value, at)
		pairs, byName[name] = append(pairs, pair), pair
	}
	for _, pair := range merged {
		if name := textOf(pair.Key); byName[name] == nil {
			pairs, byName[name] = append(pairs, pair), pair
		}
	}
	return pairs
}

func (r *resolver) resolveMerge(pair *ast.MappingValueNode, path string) []*ast.MappingValueNode {
	value := r.resolve(pair.Value, path)
	sources := []ast.Node{value}
	if value.Type() == ast.SequenceType {
		sources = itemsOf(value)
	}
	var pairs []*ast.MappingValueNode
	for _, source := range sources {
		if source.Type() == ast.StringType || source.Type() == ast.SequenceType {
			r.fail(pair.Key, path, "<< merges settings; give it an alias of a section, as in <<: *shop")
		}
		pairs = append(pairs, pairsOf(source)...)
	}
	return pairs
}

func stringAt(place ast.Node, text string) *ast.StringNode {
	n := ast.String(place.GetToken())
	n.Value = text
	return n
}

func lineOf(n ast.Node) int { return n.GetToken().Position.Line }

// textOf returns "" unless n is a string. Likewise, itemsOf and pairsOf return nil.
func textOf(n ast.Node) string {
	if text, ok := n.(*ast.StringNode); ok {
		return text.Value
	}
	return ""
}

func itemsOf(n ast.Node) []ast.Node {
	if list, ok := n.(*ast.SequenceNode); ok {
		return list.Values
	}
	return nil
}

func pairsOf(n ast.Node) []*ast.MappingValueNode {
	if mapping, ok := n.(*ast.MappingNode); ok {
		return mapping.Values
	}
	return nil
}

func findPair(pairs []*ast.MappingValueNode, name string) *ast.MappingValueNode {
	i := slices.IndexFunc(pairs, func(pair *ast.MappingValueNode) bool { return textOf(pair.Key) == name })
	if i < 0 {
		return nil
	}
	return pairs[i]
}
