package firewall

import (
	"net"
	"slices"
	"syscall"
	"testing"
)

func TestShut(t *testing.T) {
	wire(t)
	for _, addr := range []string{"0.0.0.0:443", "192.0.2.1:80", "[2001:db8::1]:80", ":8080", ":22", "127.0.0.1:25", "[::1]:25", "10.20.0.1:7080"} {
		listener, err := net.Listen("tcp", addr)
		must(t, err)
		t.Cleanup(func() { listener.Close() })
	}
	for addr, device := range map[string]string{":22": "", ":123": "wan", ":51820": "", ":68": "", ":546": "", ":67": "lan"} {
		config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
			return conn.Control(func(fd uintptr) { must(t, syscall.BindToDevice(int(fd), device)) })
		}}
		conn, err := config.ListenPacket(t.Context(), "udp", addr)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
	}
	client, err := net.Dial("udp", "192.0.2.2:53")
	must(t, err)
	defer client.Close()

	got, err := Shut(policy("wan"))
	must(t, err)
	if want := []string{"tcp/80", "tcp/443", "tcp/8080", "udp/22", "udp/123"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
