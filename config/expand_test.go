package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSecretFileGivesTheSameHoweverItWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	for saved, want := range map[string]string{
		"p w": "<p w>", "p w\n": "<p w>", "\ufeffp w\r\n": "<p w>", " p\n\n": "< p\n>", "${HOME}": "<${HOME}>", "\xff\xfep\x00": "save it as UTF-8",
	} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := expand("<${file:"+path+"}>", verbatim)
		if got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gives %q, %v", saved, got, err)
		}
	}
	if _, err := expand("${file:"+path+".missing}", verbatim); err == nil || !strings.Contains(err.Error(), "secret.missing") {
		t.Errorf("a missing file gives %v", err)
	}
}
