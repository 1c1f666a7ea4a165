package pxe

import (
	"strings"
	"testing"
)

func TestScriptKeepsArgumentsAsText(t *testing.T) {
	for _, arg := range []string{"quiet", "console=ttyS0,115200", "bastion=10.20.0.1:7443", "key=a+b/c==", "a#b", "--"} {
		if _, err := script(scriptName, address.Addr(), []string{arg}); err != nil {
			t.Error(err)
		}
	}
	for _, arg := range []string{"", "a b", "a\tb", "a\nshell", "a\x00", "é", "${mac}", `a\`, `a="b"`, "a='b'", "||", "&&", ";", "#a", "a|b", "a{", "a>b"} {
		if text, err := script(scriptName, address.Addr(), []string{"quiet", arg}); err == nil {
			t.Errorf("%q gave the script\n%s", arg, text)
		}
	}
}

func FuzzFileName(f *testing.F) {
	f.Add("\\EFI//../SNPONLY.efi\xff")
	f.Fuzz(func(t *testing.T, asked string) {
		if name := fileName(asked); strings.ContainsFunc(name, unprintable) || strings.Contains(name, `\`) || strings.HasPrefix(name, "/") {
			t.Errorf("%q means %q", asked, name)
		}
	})
}
