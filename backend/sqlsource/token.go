package sqlsource

import "strings"

// A TokenKind is a class of token.
type TokenKind int

// The kinds of token.
const (
	// A Symbol is one byte that starts no other token.
	Symbol TokenKind = iota
	// A Word is a keyword, a name without quotes, or digits.
	Word
	QuotedName
	String
	// A Placeholder is :name, and a Variable is a variable of the session.
	Placeholder
	Variable
	// A CodeComment opens a comment whose text the server runs. That text follows as tokens.
	CodeComment
	// Unclosed is the start of a quote or a comment that has no end. The text after it follows as tokens.
	Unclosed
)

// A Token is one piece of a statement.
type Token struct {
	Kind TokenKind
	// Space is the white space and comments before the token.
	Space string
	// Text is as it was written, with any quotes.
	Text string
	// Keyword is the upper-case text of a symbol or of a word that may be a keyword, and otherwise "".
	// Syntax.Tokenise replaces a dialect's own keywords by the standard ones that act like them.
	Keyword string
}

// MayBeName includes a string in double quotes, which some servers take for a name.
func (t Token) MayBeName() bool {
	return t.Kind == Word || t.Kind == QuotedName || t.Kind == String && t.Text[0] == '"'
}

// Name returns the text without the quotes that a name can have.
func (t Token) Name() string {
	if t.Kind == Word || !t.MayBeName() {
		return t.Text
	}
	quote := t.Text[:1]
	return strings.ReplaceAll(t.Text[1:len(t.Text)-1], quote+quote, quote)
}

// TableAt reads the table's name that tokens start with, and returns the tokens after it.
func TableAt(tokens []Token, defaultSchema string) (TableName, []Token) {
	if len(tokens) > 2 && tokens[1].Keyword == "." {
		return TableName{tokens[0].Name(), tokens[2].Name()}, tokens[3:]
	}
	return TableName{defaultSchema, tokens[0].Name()}, tokens[1:]
}
