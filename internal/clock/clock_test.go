package clock

import (
	"bytes"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/beevik/ntp"
	"golang.org/x/sys/unix"

	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

func TestClientsGetThisMachinesTime(t *testing.T) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: Port})
	if err != nil {
		t.Fatal(err)
	}
	go Serve(t.Context(), conn, netip.MustParsePrefix("127.0.0.0/24")) //nolint:errcheck // it ends with the test
	said, _ := exec.Command("ntpdig", "--json", "127.0.0.1").CombinedOutput()
	if !regexp.MustCompile(`"offset":-?0\.\d+,.*"stratum":10`).Match(said) {
		t.Errorf("ntpdig said %s", said)
	}
	answer, err := ntp.Query("127.0.0.1")
	if err != nil || answer.Validate() != nil {
		t.Fatalf("got %+v, %v", answer, err)
	}
	if change, due := correction(answer.ClockOffset, answer.RTT); due {
		t.Errorf("the same clock is to change by %+v", change)
	}
	if _, err := ntp.QueryWithOptions("127.0.0.1", ntp.QueryOptions{LocalAddress: "127.0.1.1", Timeout: 100 * time.Millisecond}); err == nil {
		t.Error("another network was answered")
	}
}

func TestSmallOffsetsAreSlewedAndLargeOnesStepped(t *testing.T) {
	for offset, want := range map[time.Duration]unix.Timex{
		2 * time.Millisecond:     {},
		-40 * time.Millisecond:   {Modes: unix.ADJ_OFFSET_SINGLESHOT, Offset: -40_000},
		-1250 * time.Millisecond: {Modes: unix.ADJ_SETOFFSET, Time: unix.Timeval{Sec: -2, Usec: 750_000}},
	} {
		if got, due := correction(offset, 3*time.Millisecond); got != want || due != (want.Modes != 0) {
			t.Errorf("%v: got %+v", offset, got)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(append([]byte{0x23}, make([]byte, 47)...))
	f.Fuzz(func(t *testing.T, request []byte) {
		answer := reply(request, time.Now())
		if answer != nil && (len(answer) > len(request) || reply(answer, time.Now()) != nil || !bytes.Equal(answer[24:32], request[40:48])) {
			t.Errorf("answered %x", answer)
		}
	})
}
