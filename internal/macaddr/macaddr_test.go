package macaddr

import (
	"strings"
	"testing"
)

func TestEverySpellingGivesOneAddress(t *testing.T) {
	for _, text := range []string{
		"00:00:5e:00:53:0a", "00-00-5E-00-53-0A", "0:0:5e:0:53:a", "0000.5e00.530a", "0000-5e00-530a", "00005e-00530a", "00005E00530A",
		"00 00 5e 00 53 0a", "00.00.5e.00.53.0a", "0x00005e00530a", "'00005E00530A", `="00005E00530A"`, " 00:00:5e:00:53:0a\u00a0",
	} {
		if got, err := Parse(text); got != "00:00:5e:00:53:0a" {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestARefusalNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"2.59012E+09": "lost digits", "2,59012E+09": "lost digits", "2590123456": "002590123456", "00:00:5e:0O:53:05": "letter O",
		"02:00:5e:10:00:00:00:01": "InfiniBand", "ff:ff:ff:ff:ff:ff": "one network card", "000000000000": "one network card",
		"3c:ec:ef:02:34:5": "lost a digit", "TBD": "such as", "": "such as", "00:00:5e:00:53": "such as", "000:05e:005:305": "such as",
	} {
		if got, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("0:0:5e:0:53:a")
	f.Fuzz(func(t *testing.T, text string) {
		if mac, err := Parse(text); err == nil {
			if again, _ := Parse(mac); again != mac || len(mac) != 17 {
				t.Errorf("%q gave %q, and that %q", text, mac, again)
			}
		}
	})
}
