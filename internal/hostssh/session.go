package hostssh

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// SessionPort returns the port of the bastion by which the caller logged in.
// Sudo drops SSH_CONNECTION, so it is looked for in each ancestor.
func SessionPort() (port uint16, ok bool) {
	for pid := os.Getpid(); pid > 1; pid = parent(pid) {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		for variable := range strings.SplitSeq(string(environment), "\x00") {
			var client, clientPort, server string
			if _, err := fmt.Sscanf(variable, "SSH_CONNECTION=%s %s %s %d", &client, &clientPort, &server, &port); err == nil {
				return port, true
			}
		}
	}
	return 0, false
}

// parent returns 0 if the process is gone.
func parent(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	ppid, _ := strconv.Atoi(digits)
	return ppid
}
