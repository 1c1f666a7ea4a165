package accounts

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// asOwner runs do with only u's rights over files, so that no link planted in
// a home can borrow root's. Goroutines that do starts keep the daemon's rights.
//
// Each call ends a thread. Pdeathsig follows the thread that started a child,
// so a program that uses both must start such children from a locked thread.
func asOwner(u User, do func() error) error {
	result := make(chan error)
	go func() {
		// Never unlocked: the runtime then discards the thread with the goroutine.
		runtime.LockOSThread()
		if err := becomeOnThread(u); err != nil {
			result <- fmt.Errorf("taking the rights of %s: %w", u.Name, err)
			return
		}
		result <- do()
	}()
	return <-result
}

func becomeOnThread(u User) error {
	// Unlike syscall.Setgroups, this one changes only the calling thread.
	if err := unix.Setgroups([]int{u.GID}); err != nil {
		return err
	}
	if !setID(unix.SetfsgidRetGid, u.GID) || !setID(unix.SetfsuidRetUid, u.UID) {
		return unix.EPERM
	}
	return nil
}

// setID calls set twice, because setfsuid(2) reports no failure, only the id in force before.
func setID(set func(int) (int, error), id int) bool {
	_, _ = set(id)
	now, err := set(id)
	return err == nil && now == id
}
