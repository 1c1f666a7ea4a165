// Package watchdog has the hardware restart a node whose kernel has hung.
package watchdog

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	device = "/dev/watchdog"
	// hangTime is how long a kernel may stand still.
	hangTime = time.Minute
	// restartTime is for a shutdown and the next kernel's start. Intel's timers count no further.
	restartTime = 10 * time.Minute
	// FeedEvery is how often to call Feed.
	FeedEvery = 2 * time.Second
)

// Dog is a running watchdog. One that is nil stands for a machine that has none.
type Dog struct{ file *os.File }

// Present reports whether a driver has found one.
func Present() bool {
	_, err := os.Stat(device)
	return err == nil
}

// Start starts the watchdog, which must then be fed.
func Start() (*Dog, error) {
	f, err := os.OpenFile(device, os.O_WRONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	d := &Dog{f}
	_ = d.set(hangTime) // if not, its own limit holds
	return d, nil
}

func (d *Dog) set(limit time.Duration) error {
	return unix.IoctlSetPointerInt(int(d.file.Fd()), unix.WDIOC_SETTIMEOUT, int(limit.Seconds()))
}

// Feed starts the count again.
func (d *Dog) Feed() {
	if d != nil {
		_, _ = d.file.WriteString("\x00") // if that fails, it is right to bite
	}
}

// Stop switches it off.
func (d *Dog) Stop() error {
	if d == nil {
		return nil
	}
	_, err := d.file.WriteString("V") // the kernel's sign for a close that is meant
	return errors.Join(err, d.file.Close())
}

// Leave lets it count on unfed, through a restart. One that cannot count long enough is stopped.
func (d *Dog) Leave() error {
	for limit := restartTime; d != nil && limit > 2*hangTime; limit /= 2 {
		if d.set(limit) == nil {
			return d.file.Close()
		}
	}
	return d.Stop()
}

// CoverRestart has the machine reset if the next kernel never gets as far as its watchdog's driver.
func CoverRestart() error {
	d, err := Start()
	return errors.Join(err, d.Leave())
}
