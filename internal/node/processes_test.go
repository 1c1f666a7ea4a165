package node

import (
	"fmt"
	"os"
	"testing"
)

func TestWhatCountsAsWork(t *testing.T) {
	own, err := os.ReadFile("/proc/self/status")
	if uid, ok := workOf(string(own)); err != nil || !ok || uid != os.Getuid() {
		t.Errorf("this process: %d, %t, %v", uid, ok, err)
	}
	for _, c := range []struct {
		name, state string
		threads     int
		work        bool
	}{
		{"tmux: server", "S (sleeping)", 1, true},
		{"sudo", "S (sleeping)", 1, true},
		{"python", "Z (zombie)", 8, true}, // only its first thread has ended
		{"python", "Z (zombie)", 1, false},
		{"sshd", "S (sleeping)", 1, false},
		{"systemd", "S (sleeping)", 1, false},
		{"(sd-pam)", "S (sleeping)", 1, false},
	} {
		uid, work := workOf(fmt.Sprintf("Name:\t%s\nState:\t%s\nUid:\t1500\t0\t0\t0\nThreads:\t%d\n", c.name, c.state, c.threads))
		if uid != 1500 || work != c.work {
			t.Errorf("%+v: got %d, %t", c, uid, work)
		}
	}
}
