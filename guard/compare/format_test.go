package compare

import (
	"testing"

	"levee/backend"
	"levee/config"
)

func TestFormatTellsRowsFromTheApplicationsData(t *testing.T) {
	name, mail, age := backend.Field{Name: "name", Key: 0}, backend.Field{Name: "mail", Key: -1}, backend.Field{Name: "age", Key: -1}
	named, unnamed := []backend.Field{name, mail, age}, []backend.Field{mail, age}
	for title, test := range map[string]struct {
		format       Format
		rows, others []string
	}{
		"text key in the value": {
			Format{Fields: named, AnyText: true},
			[]string{`{"name":"ann","mail":"a","age":1}`, `{"name":"ann","mail":"a","dropped":1}`, `{"name":"YW5u","age":1}`},
			[]string{`{"token":"t"}`, `{"name":"bob","mail":"a","age":1}`, `{"mail":"a","age":1}`, `{"name":"ann","size":3}`, `{}`, `null`, `7`, ``},
		},
		"text key not in the value": {
			Format{Fields: unnamed, AnyText: true},
			[]string{`{"age":1,"mail":null}`},
			[]string{`{"age":1}`, `{"mail":"a","age":1,"token":"t"}`, `[{"mail":"a","age":1}]`},
		},
		"omitted nulls": {Format{Value: config.Value{Nulls: config.NullsOmit}, Fields: unnamed, AnyText: true}, []string{`{"age":1}`}, []string{`{}`}},
		"checked key":   {Format{Fields: unnamed}, []string{`{"age":1,"a":2,"b":3}`}, []string{`{"token":"t"}`, `mine`, `{}`}},
		"many in an envelope": {
			Format{Value: config.Value{Envelope: config.Envelope{Data: "data"}}, Many: true, Fields: unnamed},
			[]string{`{"data":[{"age":1},{"age":2}],"at":1}`},
			[]string{`[{"age":1}]`, `{"data":{"age":1}}`, `{"data":[]}`, `{"data":[{"age":1},2]}`},
		},
		"column, checked key": {Format{Value: config.Value{Column: "mail"}}, []string{`a`, ``}, nil},
		"column, text key":    {Format{Value: config.Value{Column: "mail"}, AnyText: true}, nil, []string{`a`}},
	} {
		for want, values := range map[bool][]string{true: test.rows, false: test.others} {
			for _, value := range values {
				if got := test.format.Fits(backend.ID{"ann"}, []byte(value)); got != want {
					t.Errorf("%s: Fits(%s) = %t", title, value, got)
				}
			}
		}
	}
}
