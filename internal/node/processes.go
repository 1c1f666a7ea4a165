package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"bastionctl/internal/accounts"
)

// attendants come with a login, and can outlast it. They are nobody's work.
var attendants = []string{"sshd", "sshd-session", "systemd", "(sd-pam)"}

// workingUsers returns the uids of those of the users who have work here.
func workingUsers(users []accounts.User) (uids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/status") // fails only on a bad pattern
	working := map[int]bool{}
	for _, file := range files {
		status, _ := os.ReadFile(file) // the process may have ended
		if uid, ok := workOf(string(status)); ok {
			working[uid] = true
		}
	}
	for _, u := range users {
		if working[u.UID] {
			uids = append(uids, u.UID)
		}
	}
	return uids
}

// workOf reads a process's status file. It takes the real uid, so that a job
// counts even while it runs under sudo or hides its memory.
func workOf(status string) (uid int, ok bool) {
	field := func(name string) string {
		_, rest, _ := strings.Cut("\n"+status, "\n"+name+":\t")
		return rest[:max(strings.IndexAny(rest, "\t\n"), 0)]
	}
	uid, err := strconv.Atoi(field("Uid"))
	dead := strings.HasPrefix(field("State"), "Z") && field("Threads") == "1"
	return uid, err == nil && !dead && !slices.Contains(attendants, field("Name"))
}

// evict ends every process of a disabled user: any of them might be a way in.
func evict(u accounts.User) error {
	if holder, err := user.LookupId(strconv.Itoa(u.UID)); u.UID == 0 || err == nil && holder.Username != u.Name {
		return nil // here the uid is an account of the image
	}
	// As the user, kill(-1) reaches all of them at once, however fast they fork.
	cmd := exec.Command("/bin/sh", "-c", "kill -KILL -1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}}
	cmd.Dir, cmd.Env = "/", []string{}
	// The shell fails if there was nothing to kill.
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return fmt.Errorf("ending the processes of %s: %w", u.Name, err)
	}
	return nil
}
