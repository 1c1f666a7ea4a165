package config

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const minimal = "[network]\nlan = \"eth1\"\naddress = \"10.20.0.1/24\"\n"

func valid() Config {
	c := Default()
	c.Network = Network{LAN: "eth1", Address: netip.MustParsePrefix("10.20.0.1/24")}
	return c
}

func load(t *testing.T, text string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bastion.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestLoadFillsInDefaults(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(minimal)
	for name, text := range map[string]string{
		"plain":        minimal,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(minimal, "\n", "\r\n"),
		"UTF-16":       utf16,
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, valid()) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLoadExplains(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{minimal + "wna = 'eth0'", `bastion.toml:4: unknown key "network.wna"; the nearest known key is "network.wan"`},
		{minimal + "admin_port = 1", `the nearest known key is "ssh.admin_port"`},
		{minimal + "[firewal]\nopen_tcp = [80]", `bastion.toml:4: unknown key "firewal"; the nearest known key is "firewall"`},
		{minimal + "[ssh]\nport = 70000", "bastion.toml:5: "},
		{minimal + "[ssh]\nport = '22'", `in "port = '22'"`},
		{minimal + "lan = 'eth2'", "bastion.toml:4: "},
		{"[network]\naddress = '10.20.0.1'", "bastion.toml:2: "},
		{"[network", "bastion.toml:1: "},
		{"", "network.lan: missing"},
		{"", "network.address: missing"},
		{minimal + strings.Repeat("#", maxSize), "larger than 1 MiB"},
	} {
		if _, err := load(t, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestLoadWithoutFile(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "absent"))
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "bastionctl init") {
		t.Errorf("got %v", err)
	}
}

func TestValidate(t *testing.T) {
	address := func(s string) func(*Config) {
		return func(c *Config) { c.Network.Address = netip.MustParsePrefix(s) }
	}
	homes := func(s string) func(*Config) { return func(c *Config) { c.Storage.Homes = s } }
	for want, spoil := range map[string]func(*Config){
		"not IPv4":              address("fd00::1/64"),
		"reserved":              address("127.0.0.1/8"),
		"no addresses":          address("10.0.0.1/31"),
		"smaller subnet":        address("10.0.0.1/2"),
		"such as 10.1.0.1/24":   address("10.1.0.0/24"),
		"such as 10.2.0.1/24":   address("10.2.0.255/24"),
		"not an absolute path":  homes("home"),
		"whole bastion":         homes("/"),
		`as "/srv/home"`:        homes("/srv/x/../home/"),
		"colon":                 homes("/srv/a:b"),
		"unprintable":           homes("/srv/a\nb"),
		"not an interface name": func(c *Config) { c.Network.LAN = `eth0" accept` },
		"also the lan":          func(c *Config) { c.Network.WAN = "eth1" },
		"also ssh.port":         func(c *Config) { c.SSH.AdminPort = 22 },
		"ssh.port: 0":           func(c *Config) { c.SSH.Port = 0 },
		"open_udp: 0":           func(c *Config) { c.Firewall.OpenUDP = []uint16{53, 0} },
	} {
		c := valid()
		spoil(&c)
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDecodeSuggestsInsideListsOfTables(t *testing.T) {
	var recipe struct {
		Files []struct{ Path string } `toml:"file"`
	}
	err := Decode("recipe", []byte("[[file]]\npth = 'x'"), &recipe)
	if want := `recipe:2: unknown key "file.pth"; the nearest known key is "file.path"`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func FuzzWhatLoadsRoundTrips(f *testing.F) {
	f.Add(minimal)
	f.Add(minimal + "wan = 'eth0'\n[storage]\nhomes = \"/srv/it's \\\"é\\\"\"\n[firewall]\nopen_tcp = [80, 443]\nopen_udp = []")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parse("f", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f:") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if again, err := parse("f", c.Marshal()); err != nil || !reflect.DeepEqual(again, c) {
			t.Errorf("got %+v, %v, want %+v", again, err, c)
		}
	})
}
