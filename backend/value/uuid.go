package value

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"levee/config"
)

const uuidSize = 16

// AppendUUID appends a UUID as dashed text in lower case. It takes 16 bytes, or text in either
// case, with or without dashes. Anything else is appended as it is.
func AppendUUID(dst, stored []byte) []byte {
	packed := stored
	if len(packed) != uuidSize {
		packed = PackUUID(string(stored))
	}
	if packed == nil {
		return append(dst, stored...)
	}
	return fmt.Appendf(dst, "%x-%x-%x-%x-%x", packed[:4], packed[4:6], packed[6:8], packed[8:10], packed[10:])
}

// AppendIDPart appends a column's value as a key with the given format spells it.
func AppendIDPart(dst, stored []byte, format config.IDFormat) []byte {
	switch format {
	case config.UUID:
		return AppendUUID(dst, stored)
	case config.SwappedUUID:
		return AppendUUID(dst, UnswapUUID(stored))
	}
	return append(dst, stored...)
}

// PackUUID returns the 16 bytes of a UUID's text, or nil if text is no UUID.
func PackUUID(text string) []byte {
	if len(text) == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' {
		text = strings.ReplaceAll(text, "-", "")
	}
	packed, err := hex.DecodeString(text)
	if err != nil || len(packed) != uuidSize {
		return nil
	}
	return packed
}

// SwapUUID puts the parts of a packed UUID's time in the order that sorts, as UUID_TO_BIN(id, 1) does.
func SwapUUID(packed []byte) []byte {
	if len(packed) != uuidSize {
		return packed
	}
	return slices.Concat(packed[6:8], packed[4:6], packed[:4], packed[8:])
}

// UnswapUUID undoes SwapUUID.
func UnswapUUID(swapped []byte) []byte {
	if len(swapped) != uuidSize {
		return swapped
	}
	return slices.Concat(swapped[4:8], swapped[2:4], swapped[:2], swapped[8:])
}
