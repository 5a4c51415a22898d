package bf

import (
	"bytes"

	"github.com/tidwall/redcon"

	"levee/wire"
)

// The codes that end the reply of add.lua early.
const (
	codeFull     = -1
	codeTooLarge = -2
)

// Reply turns the script's reply into RedisBloom's. known may be nil. If not, an item that it reports counts as present,
// even if the script did not find it.
func (r *Request) Reply(reply wire.Frame, resp3 bool, known func(item []byte) bool) wire.Frame {
	switch {
	case reply.IsError():
		text, _, _ := bytes.Cut(reply.Text(), []byte(" script: "))
		return redcon.AppendError(nil, string(text))
	case r.problem != "":
		return redcon.AppendError(nil, r.problem)
	case r.name == "bf.info" || r.name == "bf.card":
		return r.info(reply.Elements(), resp3)
	case r.Items == nil:
		return reply
	}
	var out []byte
	count := 0
	for i, element := range reply.All() {
		switch code := element.Int(); code {
		case codeFull:
			out = redcon.AppendError(out, "ERR non scaling filter is full")
		case codeTooLarge:
			out = redcon.AppendError(out, "ERR levee: the filter would be larger than a Redis string can be")
		default:
			out = appendBool(out, code == 1 || (r.script.ReadOnly && known != nil && known(r.Items[i])), resp3)
		}
		count++
	}
	if r.name == "bf.add" || r.name == "bf.exists" {
		return out
	}
	return append(redcon.AppendArray(nil, count), out...)
}

func appendBool(out []byte, yes, resp3 bool) []byte {
	switch {
	case resp3 && yes:
		return append(out, "#t\r\n"...)
	case resp3:
		return append(out, "#f\r\n"...)
	case yes:
		return append(out, ":1\r\n"...)
	}
	return append(out, ":0\r\n"...)
}

func (r *Request) info(values []wire.Frame, resp3 bool) wire.Frame {
	const items, expansion = 3, 4
	labels := []string{"Capacity", "Size", "Number of filters", "Number of items inserted", "Expansion rate"}
	switch missing := len(values) == 0; {
	case missing && r.name == "bf.card":
		return redcon.AppendInt(nil, 0)
	case missing:
		return redcon.AppendError(nil, "ERR not found")
	case r.name == "bf.card":
		return values[items]
	case values[expansion].Int() == 0:
		values[expansion] = wire.Null(resp3)
	}
	if r.field >= 0 {
		labels, values = labels[r.field:r.field+1], values[r.field:r.field+1]
	}
	if r.field >= 0 && !resp3 {
		return append(redcon.AppendArray(nil, 1), values[0]...)
	}
	out := wire.AppendMap(nil, len(values), resp3)
	for i, value := range values {
		out = append(redcon.AppendString(out, labels[i]), value...)
	}
	return out
}
