package hostssh

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzDropIn(f *testing.F) {
	f.Add(uint16(2222), "alice")
	f.Add(uint16(22), "x\nPermitRootLogin yes")
	f.Add(uint16(1), `DOMAIN\a b,!*`)
	f.Fuzz(func(t *testing.T, port uint16, name string) {
		text := dropIn{ports: []uint16{port}, barred: []string{"a" + name}}.render()
		if lines := strings.Count(string(text), "\n"); lines != 10 {
			t.Errorf("a name changed the number of lines:\n%s", text)
		}
		if again := parseDropIn(text).render(); !bytes.Equal(again, text) {
			t.Errorf("%s\nbecame\n%s", text, again)
		}
	})
}
