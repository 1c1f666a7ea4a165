package firewall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"bastionctl/internal/run"
)

// Declaring the table first makes deleting it succeed when there is none.
const deleteTable = "table inet bastion\ndelete table inet bastion\n"

const forwardingSwitch = "/proc/sys/net/ipv4/ip_forward"

// Apply replaces our table, and only then turns IPv4 forwarding on, so that
// the cluster is never reachable unfiltered. A table that fails to load leaves
// the old one in place.
func Apply(ctx context.Context, p Policy) error {
	script, err := p.Render()
	if err != nil {
		return err
	}
	if _, err := nft(ctx, script, "-f", "-"); err != nil {
		return fmt.Errorf("loading the firewall: %w", err)
	}
	if err := os.WriteFile(forwardingSwitch, []byte("1\n"), 0o644); err != nil {
		return fmt.Errorf("turning on IPv4 forwarding: %w", err)
	}
	return nil
}

// Remove deletes our table, if there is one. Forwarding stays on, since other
// software on the host may depend on it.
func Remove(ctx context.Context) error {
	if _, err := nft(ctx, deleteTable, "-f", "-"); err != nil {
		return fmt.Errorf("removing the firewall: %w", err)
	}
	return nil
}

// Show returns our table as the kernel has it, and fails if there is none.
func Show(ctx context.Context) (string, error) {
	table, err := nft(ctx, "", "list", "table", "inet", "bastion")
	if err != nil {
		return "", fmt.Errorf("reading the firewall, which the daemon loads when it starts: %w", err)
	}
	return table, nil
}

func nft(ctx context.Context, input string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "nft", args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := run.Cmd(cmd)
	if errors.Is(err, exec.ErrNotFound) {
		return "", fmt.Errorf("%w; install it with `apt install nftables`", err)
	}
	return out, err
}
