package netns

import (
	"runtime"

	"github.com/vishvananda/netns"
)

// Do calls f in the network namespace at path. The sockets that f opens stay there.
func Do(path string, f func()) (err error) {
	runtime.LockOSThread() // Get reads this thread's namespace
	home, err := netns.Get()
	runtime.UnlockOSThread()
	if err != nil {
		return err
	}
	defer home.Close()
	away, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer away.Close()
	runtime.LockOSThread()
	if err := netns.Set(away); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		// A thread that cannot return stays locked, so nothing else runs on it.
		if err = netns.Set(home); err == nil {
			runtime.UnlockOSThread()
		}
	}()
	f()
	return nil
}
