package images

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"bastionctl/internal/config"
)

func TestEveryStockRecipeReads(t *testing.T) {
	for _, name := range StockRecipes() {
		text, err := StockRecipe(name)
		must(t, err)
		_, err = ReadPlan(name, text, "", config.Decode)
		must(t, err)
	}
}

func TestARecipeComesAfterItsBases(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/motd", nil, 0o600))
	plan, err := ReadPlan("lab.toml", []byte("\ufeffbase = 'debian-nvidia'\r\nsuite = 'trixie'\r\nsecurity_mirror = ''\r\nfiles.'/etc/motd'.from = 'motd'"), dir, config.Decode)
	must(t, err)
	_, _, sources := plan.system()
	if got := fmt.Sprint(len(plan), " ", sources, plan[2].Files["/etc/motd"].From); got != "3 deb http://deb.debian.org/debian trixie main\n"+dir+"/motd" {
		t.Errorf("got %q", got)
	}
}

func TestRecipesThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"\npakages = []":   "lab.toml:2",
		"base = 'debain'":  "there are debian",
		"base = 'none'":    "needs a suite and a mirror",
		"suite = '--help'": "not the name of a release",
		"packages = ['g++', 'vim=2:9.0', 'vim; reboot']": `"vim; reboot" is not`,
		`mirror = "http://a\ndeb http://b"`:              "not an http",
		"security_mirror = 'ftp://a'":                    "not an http",
		"packages = ['-o']":                              "not the name of a package",
		"files.motd.text = ''":                           "whole path",
		"files.'/a' = {text = '', mode = 'u+x'}":         "not in octal",
		"files.'/a' = {}":                                "either text or from",
		"files.'/a'.from = 'nothing'":                    "no such file",
		"files.'/a'.from = '/'":                          "not a regular file",
		"[files.'/a']\ntext = ''\npackages = [ ]":        "lab.toml:3",
	} {
		if _, err := ReadPlan("lab.toml", []byte(text), "", config.Decode); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
