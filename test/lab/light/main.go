// Light plays the firmware, disk and systemd of a light node. All that it
// decides comes from the product's own code, and it runs the real agent.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"

	"bastionctl/internal/node"
	"bastionctl/internal/node/disk"
	"bastionctl/internal/run"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

const binary = "/mnt/bastionctl"

func main() {
	// The stand-in for systemctl asks for a reboot with SIGTERM.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for {
		err := boot(ctx)
		if ctx.Err() != nil {
			return
		}
		slog.Warn("cannot start yet", "error", err)
		time.Sleep(500 * time.Millisecond)
	}
}

func boot(ctx context.Context) error {
	content, err := os.ReadFile(binary)
	if err := errors.Join(err, os.WriteFile("/run/light.pid", fmt.Append(nil, os.Getpid()), 0o600)); err != nil {
		return err
	}
	params, err := netboot(ctx)
	if err != nil {
		return err
	}
	startup, err := node.Prepare(ctx, wire.NewBinary(content), params, directory{}, node.BootLogger(slog.Default().Handler()))
	if err != nil {
		return err
	}
	if err := startup.Leave(startup.Furnish(ctx)); err != nil {
		return err
	}
	if err := run.Quietly(ctx, "sh", "-ec", "mkdir -p /run/sshd; /usr/sbin/sshd -E /var/log/sshd.log"); err != nil {
		return err
	}
	for ctx.Err() == nil {
		agent := exec.CommandContext(ctx, systemd.AgentBinary, "agent")
		agent.Stderr = os.Stderr
		agent.Cancel = func() error { return agent.Process.Signal(syscall.SIGTERM) }
		slog.Info("the agent ended", "error", agent.Run())
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

// netboot asks as iPXE does, and reads init's arguments out of the script.
func netboot(ctx context.Context) (params wire.Params, err error) {
	client, err := nclient4.New("eth0", nclient4.WithTimeout(250*time.Millisecond))
	if err != nil {
		return params, err
	}
	defer client.Close()
	httpAndBzImage := dhcpv4.OptGeneric(dhcpv4.GenericOptionCode(175), []byte{0x13, 1, 1, 0x18, 1, 1})
	lease, err := client.Request(ctx, dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient")), dhcpv4.WithOption(httpAndBzImage))
	if err != nil {
		return params, err
	}
	bits, _ := lease.ACK.SubnetMask().Size()
	// Cubic is what Debian's kernel uses, whatever this machine's does.
	configure := fmt.Sprintf("ip link set lo up; ip address replace %s/%d dev eth0; ip route replace %s/%[2]d dev eth0 congctl cubic; ip route replace default via %[4]s",
		lease.ACK.YourIPAddr, bits, lease.ACK.YourIPAddr.Mask(lease.ACK.SubnetMask()), lease.ACK.Router()[0])
	if err := run.Quietly(ctx, "sh", "-ec", configure); err != nil {
		return params, err
	}
	resp, err := http.Get(lease.ACK.BootFileName)
	if err != nil {
		return params, err
	}
	defer resp.Body.Close()
	script, err := io.ReadAll(resp.Body)
	if err != nil {
		return params, err
	}
	return wire.ParseParams(string(script))
}

// directory is a disk that the lab has mounted already.
type directory struct{}

func (directory) Identity() disk.Identity                 { return disk.Identity{Serial: "directory"} }
func (directory) Mount(context.Context) error             { return nil }
func (directory) Claim(context.Context, wire.Order) error { return nil }
