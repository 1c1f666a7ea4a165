package nfs

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// run returns a program's output, or an error that carries its complaint.
func run(ctx context.Context, program string, args ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &complaint
	cmd.WaitDelay = time.Second // mount.nfs outlives a killed mount, and holds its pipes
	out, err := cmd.Output()
	if err == nil {
		return string(out), nil
	}
	if said := strings.TrimSpace(complaint.String()); said != "" {
		return "", fmt.Errorf("%s (%w)", said, err)
	}
	return "", fmt.Errorf("running %s: %w", program, err)
}
