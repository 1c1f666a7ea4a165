package rig

import (
	"bufio"
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"bastionctl/test/netns"
)

//go:embed scripts
var scripts embed.FS

func script(name string) string {
	text, err := scripts.ReadFile("scripts/" + name + ".sh")
	if err != nil {
		panic(err)
	}
	return string(text)
}

// box is a set of namespaces. All that runs in it ends with it, and it ends
// with the lab's process however that ends, so nothing is ever left behind.
type box struct {
	pid   int
	close func()
}

// newBox starts a box on the network of another box, or on one of its own if
// that is nil. The arguments are those of box.sh.
func newBox(network *box, args ...string) (*box, error) {
	argv := append([]string{"sh", "-c", script("box"), "box"}, args...)
	flags := uintptr(syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC)
	if network == nil {
		flags |= syscall.CLONE_NEWNET
	} else {
		argv = append([]string{"nsenter", "--target", strconv.Itoa(network.pid), "--net"}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = environment
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flags, Unshareflags: syscall.CLONE_NEWNS, Setsid: true}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	_, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("making namespaces, which needs root: %w", err)
	}
	b := &box{pid: cmd.Process.Pid, close: sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have ended by itself
		_ = cmd.Wait()
	})}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		b.close()
		return nil, fmt.Errorf("preparing namespaces: %s", &stderr)
	}
	return b, nil
}

var environment = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LC_ALL=C.UTF-8"}

// enter returns the words that run a program in the box. It shares this
// machine's kernel, so it may not replace that or set its clock.
func (b *box) enter(argv ...string) []string {
	return append([]string{
		"nsenter", "--target", strconv.Itoa(b.pid), "--mount", "--uts", "--ipc", "--net", "--pid",
		"setpriv", "--bounding-set=-sys_boot,-sys_time,-sys_module",
	}, argv...)
}

func (b *box) shell(prompt string) Shell { return Shell{Prompt: prompt, argv: b.enter("bash", "-c")} }

// sh runs commands until one fails.
func (b *box) sh(format string, args ...any) error {
	_, err := b.shell("").Run(context.Background(), "set -e; "+fmt.Sprintf(format, args...))
	return err
}

// start runs a program with its output added to a file.
func (b *box) start(logPath string, argv ...string) (*exec.Cmd, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	argv = b.enter(argv...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd, cmd.Start()
}

// path returns how this process reaches a file of the box.
func (b *box) path(name string) string { return fmt.Sprintf("/proc/%d/root%s", b.pid, name) }

// onNetwork calls open on the box's network. The sockets that it opens stay there.
func (b *box) onNetwork(open func() error) (err error) {
	enterErr := netns.Do(fmt.Sprintf("/proc/%d/ns/net", b.pid), func() { err = open() })
	return errors.Join(enterErr, err)
}

// Shell runs command lines on one of the lab's machines.
type Shell struct {
	Prompt string
	argv   []string
}

// Command prepares a command line.
func (s Shell) Command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.argv[0], slices.Concat(s.argv[1:], []string{line})...)
	cmd.Env, cmd.WaitDelay = environment, time.Second
	return cmd
}

// Run returns a command line's output and errors, mixed.
func (s Shell) Run(ctx context.Context, line string) (string, error) {
	out, err := s.Command(ctx, line).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", line, err, out)
	}
	return string(out), err
}
