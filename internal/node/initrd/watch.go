package initrd

import (
	"context"
	"sync"
	"time"

	"bastionctl/images/kmod"
	"bastionctl/internal/node"
	"bastionctl/internal/node/watchdog"
)

// diskTime is how long a new kernel has to find and mount the disk.
const diskTime = 5 * time.Minute

// watch keeps the watchdog fed until the function that it returns is called.
// That also takes over a count that began before a kexec.
func (m *machine) watch() (stop func()) {
	if !watchdog.Present() {
		m.modules.load([]string{kmod.SoftWatchdog})
	}
	dog, _ := watchdog.Start() // the guard says so if a trial has none
	ctx, cancel := context.WithCancel(context.Background())
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for started := time.Now(); ctx.Err() == nil; dog.Feed() {
			if m.params.Untried() && !m.mounted.Load() && time.Since(started) > diskTime {
				m.log.Error("restarting, since the disk does not answer", "error", node.Reset())
			}
			select {
			case <-ctx.Done():
			case <-time.After(watchdog.FeedEvery):
			}
		}
	})
	return func() {
		cancel()
		feeding.Wait()
		if err := dog.Stop(); err != nil {
			m.log.Warn("stopping the watchdog", "error", err)
		}
	}
}
