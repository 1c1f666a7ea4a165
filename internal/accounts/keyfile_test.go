package accounts

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestKeyFilesAsPeopleSendThem(t *testing.T) {
	sample := strings.Split(get(t, "testdata/authorized_keys"), "\n")
	ed, restricted := sample[1], sample[6]
	rsa := strings.Join(strings.Fields(sample[3])[:2], " ")
	putty := get(t, "testdata/putty-rfc4716.pub")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ed + "\r\n")
	for _, c := range []struct{ file, want string }{
		{"\ufeff" + ed + "\r\n", ed},
		{utf16, ed},
		{strings.ReplaceAll(ed, " ", "\u00a0"), ed},
		{"# mine\n\n  " + ed + "\n" + restricted, ed + "\n" + restricted},
		{strings.ReplaceAll(ed, " ", "\n"), ed},
		{get(t, "testdata/wrapped-by-mail.pub") + "\n" + restricted, rsa + "\n" + restricted},
		{putty + ed, rsa + " rsa-key-example\n" + ed},
		{strings.Replace(putty, "rsa-key-", "rsa-\\\nkey-", 1), rsa + " rsa-key-example"},
	} {
		keys, err := parseKeyFile([]byte(c.file))
		check(t, err)
		lines, err := linesToAppend(nil, keys)
		check(t, err)
		wantText(t, string(lines), c.want+"\n")
	}
}

func TestKeyFilesThatAreRefused(t *testing.T) {
	_, line := newKey(t)
	dir := t.TempDir()
	shell(t, "cd "+dir+"; ssh-keygen -q -t ed25519 -N '' -f key; ssh-keygen -q -s key -I id -n ada key.pub")
	private := get(t, dir+"/key")
	secret := strings.Split(private, "\n")[3]
	for file, want := range map[string]string{
		private:                               "private key",
		line + private:                        "private key",
		secret:                                "line 1 of the key file: not a whole public key",
		"PuTTY-User-Key-File-3: ssh-ed25519":  "private key",
		get(t, dir+"/key-cert.pub"):           "a certificate is not a key",
		"":                                    "holds no key",
		line[:50]:                             "not a whole public key",
		line + "restrict\n" + line:            "line 2",
		beginRFC4716 + "\nAAAA\n":             "not a whole public key",
		`environment="A=b" ` + line:           `line 1 of the key file: option "environment"`,
		strings.Repeat(line, maxKeyFile/80+1): "larger than 1 MiB",
	} {
		_, err := parseKeyFile([]byte(file))
		wantError(t, err, want)
		if err != nil && strings.Contains(err.Error(), secret[:16]) {
			t.Errorf("the error quotes the private key: %v", err)
		}
	}
}

func FuzzSavedKeysKeepTheirMeaning(f *testing.F) {
	f.Add(get(f, "testdata/putty-rfc4716.pub"))
	f.Add(get(f, "testdata/wrapped-by-mail.pub"))
	for line := range strings.Lines(get(f, "testdata/authorized_keys")) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, file string) {
		keys, _ := parseKeyFile([]byte(file))
		for _, k := range keys {
			saved := parseAuthorizedKeys([]byte(k.String()))
			if len(saved) != 1 || !saved[0].is(k.key) || !slices.Equal(saved[0].options, k.options) {
				t.Errorf("%q reads back as %q", k, saved)
			}
		}
	})
}
