package config

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// A node is a YAML value with its aliases and merge keys resolved. A scalar
// keeps the text that was written, because its setting decides its type.
type node struct {
	kind   kind
	line   int
	text   string
	items  []*node
	fields []field
}

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

type field struct {
	name  string
	line  int
	value *node
}

// A problem is one mistake in the file. Its text repeats no value and no
// source line, since either may hold a password.
type problem struct {
	line int
	path string
	text string
}

// A document reads YAML into nodes.
type document struct {
	anchors  map[string]*node
	problems []problem
}

const quoteAdvice = `indent with spaces, put a space after each colon, and quote values that hold * { } [ ] , # or ": "`

func readDocument(data []byte) (*node, []problem) {
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) || bytes.IndexByte(data, 0) >= 0 {
		return nil, []problem{{line: 1, text: "the file is UTF-16 or binary; save it as UTF-8"}}
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) {
			return nil, []problem{{line: i + 1, text: "the text is not UTF-8; save the file as UTF-8"}}
		}
		if strings.Trim(line, " \t") == "" {
			lines[i] = "" // The parser refuses a tab on a blank line.
		}
	}
	tokens := tokenize(strings.Join(lines, "\n"))
	if line, found := misreadTab(tokens); found {
		return nil, []problem{{line: line, text: "a value holds a tab; use a space, or put the value in single quotes"}}
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, []problem{syntaxProblem(err, lines)}
	}
	d := document{anchors: map[string]*node{}}
	root := &node{line: 1}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		switch n := d.resolve(doc.Body, ""); {
		case root.kind == null:
			root = n
		case n.kind != null:
			d.fail(n.line, "", "a second YAML document starts here; remove the --- above it")
		}
	}
	return root, d.problems
}

// tokenize leaves out empty documents, after which the parser would silently
// drop the rest of the file.
func tokenize(text string) token.Tokens {
	tokens := slices.DeleteFunc(lexer.Tokenize(text), func(t *token.Token) bool { return t.Type == token.CommentType })
	return slices.CompactFunc(tokens, func(a, b *token.Token) bool {
		return a.Type == token.DocumentHeaderType && b.Type == token.DocumentHeaderType
	})
}

// misreadTab finds a tab that the lexer gets wrong. It drops one from an
// unquoted value, joining two words, and loses its place after one in double
// quotes.
func misreadTab(tokens token.Tokens) (line int, found bool) {
	for i, t := range tokens {
		inBlock := i > 0 && (tokens[i-1].Type == token.LiteralType || tokens[i-1].Type == token.FoldedType)
		if !inBlock && t.Type != token.SingleQuoteType && strings.Contains(strings.TrimSpace(t.Origin), "\t") {
			return t.Position.Line, true
		}
	}
	return 0, false
}

// syntaxProblem avoids err.Error, which quotes the lines around the mistake.
func syntaxProblem(err error, lines []string) problem {
	var syntax yaml.Error
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return problem{line: 1, text: "not valid YAML; " + quoteAdvice}
	}
	line, cause := syntax.GetToken().Position.Line, syntax.GetMessage()
	if strings.Contains(cause, "escape") {
		cause = "a backslash between double quotes starts an escape, so use single quotes"
	}
	// A name that lacks its colon and space may be noticed only on the next line.
	for i := max(line-2, 0); i < min(line, len(lines)); i++ {
		if code, _, _ := strings.Cut(lines[i], "#"); strings.ContainsAny(code, "\u00a0\u3000\uff1a") {
			cause = fmt.Sprintf("line %d has a no-break or full-width space or colon", i+1)
		}
	}
	return problem{line: line, text: fmt.Sprintf("not valid YAML (%s); %s", cause, quoteAdvice)}
}

func (d *document) fail(line int, path, text string) {
	d.problems = append(d.problems, problem{line, path, text})
}

func (d *document) resolve(source ast.Node, path string) *node {
	n := &node{line: source.GetToken().Position.Line}
	switch source := source.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		n = d.resolve(source.Value, path)
		d.anchors[source.Name.GetToken().Value] = n
	case *ast.AliasNode:
		if target, ok := d.anchors[source.Value.GetToken().Value]; ok {
			return target
		}
		d.fail(n.line, path, "a value that starts with * is an alias, and no anchor above has its name; quote the value, or define the anchor first")
	case *ast.TagNode:
		if source.Start.Value == "!!str" {
			return d.resolve(source.Value, path)
		}
		d.fail(n.line, path, "a value that starts with ! is a YAML tag; remove the tag, or quote the value")
	case *ast.SequenceNode:
		n.kind = list
		for i, item := range source.Values {
			n.items = append(n.items, d.resolve(item, itemPath(path, i)))
		}
	case *ast.MappingNode:
		n.kind, n.fields = mapping, d.resolveFields(source.Values, path)
	case *ast.LiteralNode:
		n.kind, n.text = scalar, source.Value.Value
	case ast.ScalarNode:
		n.kind, n.text = scalar, source.GetToken().Value
	default:
		d.fail(n.line, path, "this YAML form has no meaning here; write name: value")
	}
	return n
}

// resolveFields lets a mapping's own fields win over merged ones, and earlier
// merges over later ones.
func (d *document) resolveFields(pairs []*ast.MappingValueNode, path string) []field {
	var fields, merged []field
	for _, pair := range pairs {
		if pair.Key.IsMergeKey() {
			merged = append(merged, d.resolveMerge(pair, path)...)
			continue
		}
		key := d.resolve(pair.Key, path)
		at := fieldPath(path, key.text)
		if i := indexOf(fields, key.text); i >= 0 {
			d.fail(key.line, at, fmt.Sprintf("already set on line %d; keep one", fields[i].line))
		}
		fields = append(fields, field{key.text, key.line, d.resolve(pair.Value, at)})
	}
	for _, f := range merged {
		if indexOf(fields, f.name) < 0 {
			fields = append(fields, f)
		}
	}
	return fields
}

func (d *document) resolveMerge(pair *ast.MappingValueNode, path string) []field {
	value := d.resolve(pair.Value, path)
	sources := []*node{value}
	if value.kind == list {
		sources = value.items
	}
	var fields []field
	for _, source := range sources {
		if source.kind == scalar || source.kind == list {
			d.fail(pair.Key.GetToken().Position.Line, path, "<< merges settings; give it an alias of a section, as in <<: *shop")
		}
		fields = append(fields, source.fields...)
	}
	return fields
}

func indexOf(fields []field, name string) int {
	return slices.IndexFunc(fields, func(f field) bool { return f.name == name })
}

func itemPath(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// fieldPath leaves out a name that no setting could have. With a colon or a
// quote out of place, YAML can take a password for part of a name.
func fieldPath(path, name string) string {
	switch {
	case !isName(name):
		return path
	case path == "":
		return name
	default:
		return path + "." + name
	}
}
