// Package netns keeps tests that open ports or load firewall rules off the
// network of the machine that runs them.
package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

const insideMark = "BASTIONCTL_TEST_NETNS"

// Main is a TestMain that runs the package's tests in new network, mount and
// PID namespaces, so that nothing they create outlives them. /run starts
// empty, which makes the names of `ip netns add` private too. It needs root.
func Main(m *testing.M) {
	if os.Getenv(insideMark) != "" {
		os.Exit(m.Run())
	}
	const prepare = `mount -t tmpfs tmpfs /run && ip link set lo up && exec tini -- "$@"`
	args := []string{"--net", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", prepare, "sh"}
	cmd := exec.Command("unshare", append(args, os.Args...)...)
	cmd.Env = append(os.Environ(), insideMark+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "entering namespaces:", err)
		os.Exit(1)
	}
}
