package config

import (
	"strings"
	"testing"
)

func TestKernelArgumentsAddUpInTheFilesOrder(t *testing.T) {
	const network = "[network]\nlan = 'eth1'\naddress = '10.20.0.1/24'\n"
	rule := func(nodes, args string) string { return "[[kernel]]\nnodes = '" + nodes + "'\nargs = '" + args + "'\n" }
	c, err := parse("file", []byte(network+rule("all!gpu02", "a")+rule("@a100,@none", " b  c ")+rule("gpu[02-09]", "d")))
	if got := c.KernelArgs("gpu01", []string{"a100"}) + "|" + c.KernelArgs("gpu02", nil); err != nil || got != "a b c|d" {
		t.Errorf("got %q, %v", got, err)
	}
	for text, want := range map[string]string{
		rule("", "a"): "kernel.nodes", rule("gpu[1", "a"): "kernel.nodes", rule("all", "init=/bin/sh"): "kernel.args",
		"[[kernel]]\nnode = 'all'\n": "kernel.nodes", "[reimage]\nbackground_mbit = -1\n": "reimage.background_mbit",
	} {
		if _, err := parse("file", []byte(network+text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
