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

// A document is one reading of a file.
type document struct {
	anchors map[string]anchor
	// size is the size of the document so far, with its aliases written out.
	size int
	// sections has those that were read.
	sections []*section
	problems []problem
}

// A problem is one mistake in the file. Its text repeats no value and no
// source line, since either may hold a password.
type problem struct {
	line int
	path string
	text string
}

// fail keeps only a setting's first problem, from which later ones follow. It returns null, which takes the place of a wrong value.
func (d *document) fail(line int, path, text string) node {
	if len(d.problems) < maxProblems && !slices.ContainsFunc(d.problems, func(p problem) bool { return p.path == path && p.line == line }) {
		d.problems = append(d.problems, problem{line, path, text})
	}
	return node{line: line}
}

// finish is called after the last setting is read. Its error has a line for each problem.
func (d *document) finish(name string) error {
	for _, s := range d.sections {
		s.refuseUnknown()
	}
	slices.SortStableFunc(d.problems, func(a, b problem) int { return a.line - b.line })
	var errs []error
	for _, p := range d.problems {
		if p.path != "" {
			p.text = p.path + ": " + p.text
		}
		errs = append(errs, fmt.Errorf("%s:%d: %s", name, p.line, p.text))
	}
	return errors.Join(errs...)
}

const quoteAdvice = `indent with spaces, put a space after each colon, and quote values that hold * { } [ ] , # or ": "`

// load returns the resolved tree of a file, which is null if the file is empty.
func (d *document) load(data []byte) node {
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) || bytes.IndexByte(data, 0) >= 0 {
		return d.fail(1, "", "the file is UTF-16 or binary; save it as UTF-8")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) {
			return d.fail(i+1, "", "the text is not UTF-8; save the file as UTF-8")
		}
		if strings.Trim(line, " \t") == "" {
			lines[i] = "" // The parser refuses a tab on a blank line.
		}
	}
	tokens := tokenise(strings.Join(lines, "\n"))
	if line, found := misreadTab(tokens); found {
		return d.fail(line, "", "a value holds a tab; use a space, or put the value in single quotes")
	}
	if line, found := nestedTooDeep(tokens); found {
		return d.fail(line, "", fmt.Sprintf("values are nested beyond the limit of %d levels", maxNesting))
	}
	if len(tokens) > maxTokens {
		return d.fail(tokens[maxTokens].Position.Line, "", "the file passes the limit of 100,000 names, values and marks")
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		line, text := syntaxProblem(err, lines)
		return d.fail(line, "", text)
	}
	root := node{line: 1}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		switch n := d.resolve(doc.Body, ""); {
		case n.kind == nullNode:
		case root.kind == nullNode:
			root = n
		default:
			d.fail(n.line, "", "a second YAML document starts here; remove the --- above it")
		}
	}
	return root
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
func syntaxProblem(err error, lines []string) (line int, text string) {
	var syntax yaml.Error
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return 1, "not valid YAML; " + quoteAdvice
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
	return line, fmt.Sprintf("not valid YAML (%s); %s", cause, quoteAdvice)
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
