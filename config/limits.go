package config

import (
	"errors"
	"io"
	"os"

	"github.com/goccy/go-yaml/token"
)

// These are far beyond any real configuration, and keep a wrong file from taking all time or memory.
const (
	maxFileSize = 1 << 20
	maxNesting  = 64
	// The parser's time grows with the square of maxTokens, which is room for 2,000 rules.
	maxTokens   = 100_000
	maxProblems = 100
	// maxResolvedSize bounds a document with its aliases written out. Each value counts as nodeSize more than its text.
	maxResolvedSize, nodeSize = 16 << 20, 16
)

var errTooLarge = errors.New("it is larger than the limit of 1 MiB")

// ReadFile is os.ReadFile for a file that the configuration consists of.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, &os.PathError{Op: "read", Path: path, Err: errTooLarge}
	}
	return data, err
}

// nestedTooDeep finds where brackets, or the marks that can precede a value (- ? & !), exceed maxNesting.
// Indentation cannot go much deeper within maxFileSize.
func nestedTooDeep(tokens token.Tokens) (line int, found bool) {
	brackets, marks := 0, 0
	for i, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(0, brackets-1)
		case token.SequenceEntryType, token.MappingKeyType, token.AnchorType, token.TagType:
			marks++
		default:
			if i == 0 || tokens[i-1].Type != token.AnchorType {
				marks = 0
			}
		}
		if brackets+marks > maxNesting {
			return t.Position.Line, true
		}
	}
	return 0, false
}
