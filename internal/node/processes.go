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
// The last two hold the namespaces of a user's Podman.
var attendants = []string{"sshd", "sshd-session", "systemd", "(sd-pam)", "dbus-daemon", "gpg-agent", "dirmngr", "catatonit", "podman pause"}

// process is what a status file in /proc says.
type process struct {
	uid       int // the real one, so that a job counts even while it runs under sudo
	work      bool
	login     bool // even one that only forwards ports
	contained bool // in a pid namespace of its own
}

type processes []process

func listProcesses() (all processes) {
	files, _ := filepath.Glob("/proc/[0-9]*/status") // fails only on a bad pattern
	for _, file := range files {
		status, _ := os.ReadFile(file) // the process may have ended
		if p, alive := parseProcess(string(status)); alive {
			all = append(all, p)
		}
	}
	return all
}

func parseProcess(status string) (p process, alive bool) {
	field := func(name string) string {
		_, rest, _ := strings.Cut("\n"+status, "\n"+name+":\t")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	realUID, _, _ := strings.Cut(field("Uid"), "\t")
	uid, err := strconv.Atoi(realUID)
	dead := strings.HasPrefix(field("State"), "Z") && field("Threads") == "1"
	name := field("Name")
	return process{uid, !slices.Contains(attendants, name), name == "sshd" || name == "sshd-session", strings.Contains(field("NSpid"), "\t")}, err == nil && !dead
}

// working returns those of the uids that have work here.
func (all processes) working(uids []int) []int {
	busy := map[int]bool{}
	for _, p := range all {
		busy[p.uid] = busy[p.uid] || p.work
	}
	return slices.DeleteFunc(slices.Clone(uids), func(uid int) bool { return !busy[uid] })
}

// occupants says who would lose something if the node restarted now.
func (all processes) occupants(users []accounts.User, working []int) (busy []string) {
	loggedIn, containers := map[int]bool{}, false
	for _, p := range all {
		loggedIn[p.uid] = loggedIn[p.uid] || p.login
		containers = containers || p.contained && p.work
	}
	for _, u := range users {
		if loggedIn[u.UID] {
			busy = append(busy, u.Name+" is logged in")
		} else if slices.Contains(working, u.UID) {
			busy = append(busy, u.Name+" has processes")
		}
	}
	if busy == nil && len(working) > 0 {
		busy = append(busy, "an expired account has processes")
	}
	if containers {
		busy = append(busy, "a container is running")
	}
	return busy
}

// has leaves out containers, whose uids need not mean the cluster's users.
func (all processes) has(uid int) bool {
	return slices.ContainsFunc(all, func(p process) bool { return p.uid == uid && !p.contained })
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
