package wire

import (
	"crypto/sha1"
	"fmt"
	"io/fs"
	"strings"
)

// A Script is Lua for Redis to run.
type Script struct{ Source, SHA string }

// NewScript joins the named files of the folder lua. It leaves out their
// comments, because a script's source may be sent with every call.
func NewScript(files fs.FS, names ...string) Script {
	var source strings.Builder
	for _, name := range names {
		text, err := fs.ReadFile(files, "lua/"+name+".lua")
		if err != nil {
			panic(err)
		}
		for line := range strings.Lines(string(text)) {
			line = strings.TrimSpace(line)
			if line != "" && !strings.HasPrefix(line, "--") {
				source.WriteString(line + "\n")
			}
		}
	}
	return ScriptOf(source.String())
}

// With returns the script with a constant defined before it. text must need no escapes.
func (s Script) With(name, text string) Script {
	return ScriptOf("local " + name + " = '" + text + "'\n" + s.Source)
}

// ScriptOf returns the Script that has source.
func ScriptOf(source string) Script {
	return Script{source, fmt.Sprintf("%x", sha1.Sum([]byte(source)))}
}
