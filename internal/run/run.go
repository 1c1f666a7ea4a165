// Package run runs the system's own programs.
package run

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"time"
)

// Output returns what a program prints. Its error carries the program's complaint.
func Output(ctx context.Context, name string, args ...string) (string, error) {
	return Cmd(exec.CommandContext(ctx, name, args...))
}

// Quietly runs a program for its effect.
func Quietly(ctx context.Context, name string, args ...string) error {
	_, err := Output(ctx, name, args...)
	return err
}

// Cmd is Output for a command that needs more setting up.
func Cmd(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second // mount.nfs outlives a killed mount, and holds its pipes
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s failed (%w): %s", cmd.Args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}
