package node

import (
	"fmt"
	"os"
	"testing"
)

func TestWhatCountsAsWork(t *testing.T) {
	if uids := listProcesses().working([]int{os.Getuid(), 61234}); len(uids) != 1 {
		t.Errorf("working here: %v", uids)
	}
	for _, c := range []struct {
		name, state, pids string
		threads           int
		want              string // alive, work and contained
	}{
		{"tmux: server", "S (sleeping)", "7", 1, "true true false"},
		{"postgres", "S (sleeping)", "7\t1", 1, "true true true"},
		{"python", "Z (zombie)", "7", 8, "true true false"}, // only its first thread has ended
		{"python", "Z (zombie)", "7", 1, "false true false"},
		{"sshd", "S (sleeping)", "7", 1, "true false false"},
		{"systemd", "S (sleeping)", "7", 1, "true false false"},
		{"(sd-pam)", "S (sleeping)", "7", 1, "true false false"},
	} {
		p, alive := parseProcess(fmt.Sprintf("Name:\t%s\nState:\t%s\nUid:\t1500\t0\t0\t0\nNSpid:\t%s\nThreads:\t%d\n", c.name, c.state, c.pids, c.threads))
		if p.uid != 1500 || fmt.Sprint(alive, p.work, p.contained) != c.want {
			t.Errorf("%+v: got %+v, %t", c, p, alive)
		}
	}
}
