package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// A problem is one mistake in the file. Its text repeats no value and no
// source line, since either may hold a password.
type problem struct {
	line int
	path string
	text string
}

const quoteAdvice = `indent with spaces, put a space after each colon, and quote values that hold * { } [ ] , # or ": "`

// readDocument returns the resolved tree of a file, which is null if the file is empty.
func readDocument(data []byte) (node, []problem) {
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) || bytes.IndexByte(data, 0) >= 0 {
		return node{}, []problem{{line: 1, text: "the file is UTF-16 or binary; save it as UTF-8"}}
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) {
			return node{}, []problem{{line: i + 1, text: "the text is not UTF-8; save the file as UTF-8"}}
		}
		if strings.Trim(line, " \t") == "" {
			lines[i] = "" // The parser refuses a tab on a blank line.
		}
	}
	tokens := tokenise(strings.Join(lines, "\n"))
	if line, found := misreadTab(tokens); found {
		return node{}, []problem{{line: line, text: "a value holds a tab; use a space, or put the value in single quotes"}}
	}
	if line, found := nestedTooDeep(tokens); found {
		return node{}, []problem{{line: line, text: fmt.Sprintf("values are nested beyond the limit of %d levels", maxNesting)}}
	}
	if len(tokens) > maxTokens {
		return node{}, []problem{{line: tokens[maxTokens].Position.Line, text: "the file passes the limit of 100,000 names, values and marks"}}
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return node{}, []problem{syntaxProblem(err, lines)}
	}
	r := resolver{anchors: map[string]anchor{}}
	root := node{line: 1}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		switch n := r.resolve(doc.Body, ""); {
		case n.kind == nullNode:
		case root.kind == nullNode:
			root = n
		default:
			r.fail(n.line, "", "a second YAML document starts here; remove the --- above it")
		}
	}
	return root, r.problems
}

// tokenise leaves out empty documents, after which the parser would silently
// drop the rest of the file.
func tokenise(text string) token.Tokens {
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

// quotedText matches what the parser's messages repeat from the file.
var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.){2,}"`)

// syntaxProblem avoids err.Error, which quotes the lines around the mistake.
func syntaxProblem(err error, lines []string) problem {
	var syntax yaml.Error
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return problem{line: 1, text: "not valid YAML; " + quoteAdvice}
	}
	line, cause := syntax.GetToken().Position.Line, syntax.GetMessage()
	switch {
	case strings.Contains(cause, "escape"):
		cause = "a backslash between double quotes starts an escape, so use single quotes"
	case strings.Contains(cause, "header option"):
		cause = "a value that starts with | or > must be quoted, unless its text begins on the next line"
	case 0 < line && line <= len(lines) && strings.HasPrefix(lines[line-1], "```"):
		cause = "the lines that start with ``` are Markdown, so remove them"
	default:
		cause = quotedText.ReplaceAllString(cause, "...")
	}
	// A name that lacks its colon and space may be noticed only on the next line.
	for i := max(line-2, 0); i < min(line, len(lines)); i++ {
		if code, _, _ := strings.Cut(lines[i], "#"); strings.ContainsAny(code, "\u00a0\u3000\uff1a") {
			cause = fmt.Sprintf("line %d has a no-break or full-width space or colon", i+1)
		}
	}
	return problem{line: line, text: fmt.Sprintf("not valid YAML (%s); %s", cause, quoteAdvice)}
}

func itemPath(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// fieldPath leaves out a name that no setting could have. With a colon or a quote
// out of place, YAML can read a password as part of a name, and paths are printed.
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
