package initrd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/node"
	"bastionctl/internal/node/disk"
	"bastionctl/internal/wire"
)

const (
	// settleTime is how long no new disk must appear before all count as found.
	settleTime = 5 * time.Second
	// spinUpTime replaces it while there is no disk at all.
	spinUpTime = time.Minute
	poll       = 100 * time.Millisecond
)

// machine is the node's hardware.
type machine struct {
	binary   wire.Binary
	params   wire.Params
	log      *slog.Logger
	modules  *modules
	disk     disk.Disk   // its own, once found
	mounted  atomic.Bool // that disk has answered
	switched bool        // the initramfs is gone, so there is no trying again
}

func newMachine(log *slog.Logger) (*machine, error) {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	m := &machine{log: log}
	if m.params, err = wire.ParseParams(string(cmdline)); err != nil {
		return nil, err
	}
	if m.binary, err = wire.OwnBinary(); err != nil {
		return nil, err
	}
	m.modules, err = loadModules(string(cmdline), log)
	return m, err
}

// probe returns the disks once they have stopped appearing, or once they are enough.
func (m *machine) probe(enough func([]disk.Disk) bool) (disks []disk.Disk) {
	var known []string
	for changed := time.Now(); time.Since(changed) < settleTime || len(known) == 0 && time.Since(changed) < spinUpTime; time.Sleep(poll) {
		m.modules.loadDrivers()
		if names := disk.Names(); !slices.Equal(names, known) {
			if disks = disk.Probe(); enough(disks) {
				break
			}
			known, changed = names, time.Now()
		}
	}
	return disks
}

// Mount implements node.Hardware.
func (m *machine) Mount(ctx context.Context) error {
	mark := m.params.DiskMark()
	marked := disk.Marked(m.probe(func(disks []disk.Disk) bool { return len(disk.Marked(disks, mark)) > 0 }), mark)
	if len(marked) != 1 {
		return fmt.Errorf("%d disks carry this node's mark", len(marked))
	}
	m.disk = marked[0]
	defer m.mounted.Store(true)
	return m.disk.Mount(ctx, node.Dir)
}

// Claim implements node.Hardware. It follows a Mount that waited for the disks to settle.
func (m *machine) Claim(ctx context.Context, order wire.Order) (err error) {
	m.unmount()
	mark := m.params.DiskMark()
	if m.disk, err = disk.Choose(disk.Survey(ctx, disk.Probe()), mark, order.Disk); err != nil {
		return err
	}
	if m.disk.Mark != mark {
		m.log.Info("partitioning", "disk", m.disk.Name, "serial", m.disk.Serial, "held", m.disk.Contents)
		if m.disk.IsMember() {
			m.log.Warn("the disk was part of a RAID or pool, whose other disks are left as they are")
		}
		if err := m.disk.Partition(mark); err != nil {
			return err
		}
	}
	formatted, err := m.disk.Formatted()
	if err != nil {
		return err
	}
	if !formatted || order.Wipe {
		if err := m.disk.Format(ctx); err != nil {
			return err
		}
	}
	if err := m.disk.Mount(ctx, node.Dir); err != nil {
		return fmt.Errorf("%w (reimage --wipe formats it again)", err)
	}
	return nil
}

// Identity implements node.Hardware.
func (m *machine) Identity() disk.Identity { return m.disk.Identity }

// unmount undoes a boot that got part of the way. What was not mounted needs nothing.
func (m *machine) unmount() {
	for _, dir := range []string{newRoot, imageDir, string(node.EFI), node.Dir} {
		_ = unix.Unmount(dir, 0)
	}
}
