package config

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

var update = flag.Bool("update", false, "write levee.schema.json anew")

const schemaFile = "../levee.schema.json"

// skeleton has the placeholder that other settings refer to. ANY stands for a name that the user chooses.
const skeleton = `rules: [{key: "{ANY}"}]`

// A schema is the part of JSON Schema that is needed here.
type schema struct {
	Version    string             `json:"$schema,omitempty"`
	Title      string             `json:"title,omitempty"`
	Types      []string           `json:"type,omitempty"`
	Enum       []string           `json:"enum,omitempty"`
	Pattern    string             `json:"pattern,omitempty"`
	Minimum    *int               `json:"minimum,omitempty"`
	AnyOf      []*schema          `json:"anyOf,omitempty"`
	Items      *schema            `json:"items,omitempty"`
	Properties map[string]*schema `json:"properties,omitempty"`
	// Others is a schema, or false.
	Others json.RawMessage `json:"additionalProperties,omitempty"`
}

// schemaOf allows null and a ${variable} anywhere, as the reader does.
func schemaOf(expected map[string]expectation, path string) *schema {
	const orVariable = `|\$\{`
	switch e := expected[path]; {
	case path == "rules[0].value.constants":
		return &schema{Types: []string{"object", "null"}}
	case e.kind == aChoice:
		return &schema{AnyOf: []*schema{{Enum: e.choices}, {Types: []string{"string", "null"}, Pattern: orVariable[1:]}}}
	case e.kind == aBoolean:
		return &schema{Types: []string{"boolean", "string", "null"}, Pattern: `^(true|false|yes|no|on|off)$` + orVariable}
	case e.kind == anInteger:
		return &schema{Types: []string{"integer", "string", "null"}, Minimum: &e.least, Pattern: `^[0-9_]+$` + orVariable}
	case e.kind == aDuration:
		forever := map[bool]string{true: "|forever"}[path == "rules[0].stale"]
		return &schema{AnyOf: []*schema{{Types: []string{"string", "null"}, Pattern: `^(0|([0-9.]+(ms|s|m|h|d))+` + forever + `)$` + orVariable}, {Types: []string{"integer"}}}}
	case e.kind == aList:
		list := &schema{Types: []string{"array", "null"}, Items: schemaOf(expected, itemPath(path, 0))}
		switch path {
		case "rules[0].columns":
			return &schema{AnyOf: []*schema{list, {Enum: []string{"*"}}}}
		case "rules[0].also_reads":
			list.Items.Types = append(list.Items.Types, "string")
		}
		return list
	case e.kind == aSection:
		return sectionSchema(expected, path)
	}
	return &schema{Types: []string{"string", "number", "boolean", "null"}}
}

func sectionSchema(expected map[string]expectation, path string) *schema {
	s := &schema{Types: []string{"object", "null"}, Properties: map[string]*schema{}, Others: []byte("false")}
	for child := range expected {
		name := child[strings.LastIndexByte(child, '.')+1:]
		switch {
		case name == "" || fieldPath(path, name) != child || strings.Contains(name, "["):
		case name == "ANY":
			s.Others, _ = json.Marshal(schemaOf(expected, child))
		default:
			s.Properties[name] = schemaOf(expected, child)
		}
	}
	return s
}

// An expectation is what a setting takes.
type expectation struct {
	kind    kind
	choices []string
	least   int
}

type kind int

const (
	aText kind = iota
	aChoice
	aBoolean
	anInteger
	aDuration
	aList
	aSection
)

// withValue returns a document in which the setting that steps lead to has a value. A step is a name, or "[0]".
func withValue(document node, steps []string, value node) node {
	switch {
	case len(steps) == 0:
		return value
	case steps[0] == "[0]":
		return node{kind: listNode, children: []node{withValue(append(document.children, node{})[0], steps[1:], value)}}
	}
	var child node
	changed := node{kind: mappingNode}
	for _, e := range document.children {
		if e.name == steps[0] {
			child = e
		} else {
			changed.children = append(changed.children, e)
		}
	}
	child = withValue(child, steps[1:], value)
	child.name = steps[0]
	changed.children = append(changed.children, child)
	return changed
}

// readExpectations learns what each setting takes from what the reader says about wrong values there.
func readExpectations(t *testing.T) map[string]expectation {
	t.Helper()
	const unknownName = "zzzzzzzzzzzzzzzz"
	root := new(document).load([]byte(skeleton))
	complaint := func(steps ...string) string {
		d := &document{}
		readConfig(setting{node: withValue(root, steps, node{kind: scalarNode, text: "?"}), document: d}.section())
		_ = d.finish("")
		for _, p := range d.problems {
			if p.path == pathOf(steps) {
				return p.text
			}
		}
		return ""
	}
	expected := map[string]expectation{}
	var explore func(steps ...string)
	explore = func(steps ...string) {
		var e expectation
		var children []string
		own, ofChild := complaint(steps...), complaint(append(slices.Clip(steps), unknownName)...)
		_, names, hasNames := strings.Cut(ofChild, "use one of ")
		choices, isChoice := strings.CutPrefix(own, "must be one of ")
		_, notInteger := fmt.Sscanf(own, "must be a whole number, at least %d", &e.least)
		switch {
		case hasNames:
			e.kind, children = aSection, strings.Split(names, ", ")
		case strings.HasPrefix(ofChild, "must hold settings"):
			e.kind, children = aSection, []string{"ANY"}
		case strings.HasPrefix(own, "must be a list"):
			e.kind, children = aList, []string{"[0]"}
		case isChoice:
			e.kind, e.choices = aChoice, strings.Split(choices, ", ")
		case notInteger == nil:
			e.kind = anInteger
		case own == "must be true or false":
			e.kind = aBoolean
		case strings.HasPrefix(own, "must be a duration"):
			e.kind = aDuration
		}
		expected[pathOf(steps)] = e
		for _, child := range children {
			explore(append(slices.Clip(steps), child)...)
		}
	}
	explore()
	return expected
}

func pathOf(steps []string) string { return strings.ReplaceAll(strings.Join(steps, "."), ".[", "[") }

func TestSchemaIsWhatTheReaderExpects(t *testing.T) {
	s := schemaOf(readExpectations(t), "")
	s.Version, s.Title = "http://json-schema.org/draft-07/schema#", "Levee's configuration"
	want, err := json.MarshalIndent(s, "", " ")
	// A list of words is easier to read on one line.
	want = regexp.MustCompile(`\[[^\[{]*?\n *\]`).ReplaceAllFunc(want, func(list []byte) []byte { return bytes.Join(bytes.Fields(list), nil) })
	want = append(want, '\n')
	if err == nil && *update {
		err = os.WriteFile(schemaFile, want, 0o600)
	}
	if got, _ := os.ReadFile(schemaFile); err != nil || !bytes.Equal(got, want) {
		t.Errorf("levee.schema.json is out of date; run go test ./config -update (%v)", err)
	}
}

func TestSchemaTakesTheExamplesAndFindsMistakes(t *testing.T) {
	validator, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	validate := func(text []byte) error {
		asJSON, err := yaml.YAMLToJSON(text)
		if err != nil {
			t.Fatal(err)
		}
		document, err := jsonschema.UnmarshalJSON(bytes.NewReader(asJSON))
		if err != nil {
			t.Fatal(err)
		}
		return validator.Validate(document)
	}
	for _, file := range []string{"../levee.example.yaml", "../deploy/levee.yaml", "../deploy/package/levee.yaml", "../examples/spring-boot/levee.yaml"} {
		text, err := os.ReadFile(file)
		if err == nil {
			err = validate(text)
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
	for text, isValid := range map[string]bool{
		`{max_clients: "${N}", log: {level: warn}, rules: [{columns: "*", stale: forever, also_reads: [t], absent: {ttl: 0}}]}`: true,
		`{databases: {crm: {max_conns: 4}}, rules: [{ids: {id: {min: 1}}, value: {constants: {a: [1]}}}]}`:                      true,
		`rules: [{tlt: 5m}]`: false, `rules: [{ttl: soon}]`: false, `rules: [{mode: on-call}]`: false,
		`databases: {crm: {max_conns: 1}}`: false, `rules: [{value: {fields: {id: {as: int}}}}]`: false,
	} {
		if err := validate([]byte(text)); (err == nil) != isValid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestManualNamesEverySetting(t *testing.T) {
	var manual []byte
	for _, page := range []string{"configuration", "values"} {
		text, err := os.ReadFile("../docs/" + page + ".md")
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	for _, path := range slices.Sorted(maps.Keys(readExpectations(t))) {
		name := strings.TrimSuffix(path[strings.LastIndexByte(path, '.')+1:], "[0]")
		if name != "" && name != "ANY" && !regexp.MustCompile("[`.{ ]"+name+"[`.:,}]").Match(manual) {
			t.Errorf("the manual does not name %s", path)
		}
	}
}
