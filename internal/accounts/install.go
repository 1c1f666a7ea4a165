package accounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"bastionctl/internal/durable"
)

// Paths below a node's /etc.
const (
	ledgerFile  = "bastion/accounts"
	sudoersFile = "sudoers.d/bastion"
)

func readLedger(root string) ledger {
	text, _ := os.ReadFile(filepath.Join(root, "etc", ledgerFile)) // there is none before the first Install
	return parseLedger(string(text))
}

// Missing returns the uids of those of the users whom r's Install has left out of the system at root.
func (r Roster) Missing(root string, users []User) (uids []int) {
	ours := readLedger(root)
	for _, u := range users {
		if !ours[userClaim(u)] && !slices.Contains(r.residents, u.Name) {
			uids = append(uids, u.UID)
		}
	}
	return uids
}

// Install makes r the cluster's accounts in the system at root, and leaves that
// system's own accounts alone. What collides with them is left out and
// described in conflicts.
func (r Roster) Install(root string) (conflicts []string, err error) {
	etc := filepath.Join(root, "etc")
	lock, err := lockAccounts(etc)
	if err != nil {
		return nil, fmt.Errorf("locking the account files: %w", err)
	}
	defer lock.Close()
	old, err := readNodeFiles(etc)
	if err != nil {
		return nil, fmt.Errorf("reading the account files: %w", err)
	}
	want, conflicts := r.merge(old, func(shell string) bool {
		// Not Stat: an absolute link would be followed out of root.
		info, err := os.Lstat(filepath.Join(root, shell))
		return err == nil && !info.IsDir() && filepath.IsAbs(shell)
	})
	for _, w := range plan(old, want) {
		if err := replaceFile(filepath.Join(etc, w.name), w.text, w.mode); err != nil {
			return conflicts, fmt.Errorf("writing %s: %w", w.name, err)
		}
	}
	return conflicts, nil
}

// OwnFiles returns the paths of the files that only Install writes.
func OwnFiles() []string { return []string{"/etc/" + ledgerFile, "/etc/" + sudoersFile} }

// Strip returns, by their paths, the other files of the system at root as they would be without the cluster's accounts.
func Strip(root string) (map[string]string, error) {
	old, err := readNodeFiles(filepath.Join(root, "etc"))
	files := map[string]string{}
	for _, w := range plan(old, Roster{}.replace(old)) {
		if path := "/etc/" + w.name; !slices.Contains(OwnFiles(), path) {
			files[path] = w.text
		}
	}
	return files, err
}

type write struct {
	name, text string
	mode       fs.FileMode // for a file that is new
}

// plan orders the writes so that a crash between any two does no harm: the
// ledger claims an entry before it appears and until it is gone.
func plan(old, want nodeFiles) []write {
	var writes []write
	add := func(name, before, after string, mode fs.FileMode) {
		if before != after {
			writes = append(writes, write{name, after, mode})
		}
	}
	both := parseLedger(old.ledger + want.ledger).String()
	add(ledgerFile, old.ledger, both, 0o644)
	add(sudoersFile, old.sudoers, want.sudoers, 0o440)
	if old.gshadow != "" {
		add("gshadow", old.gshadow, want.gshadow, 0o600)
	}
	add("group", old.group, want.group, 0o644)
	add("shadow", old.shadow, want.shadow, 0o600)
	add("subuid", old.subuid, want.subuid, 0o644)
	add("subgid", old.subgid, want.subgid, 0o644)
	add("passwd", old.passwd, want.passwd, 0o644)
	add(ledgerFile, both, want.ledger, 0o644)
	return writes
}

func readNodeFiles(etc string) (nodeFiles, error) {
	var errs []error
	read := func(name string, optional bool) string {
		data, err := os.ReadFile(filepath.Join(etc, name))
		if !optional || !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		return string(data)
	}
	files := nodeFiles{
		passwd:  read("passwd", false),
		group:   read("group", false),
		shadow:  read("shadow", true),
		gshadow: read("gshadow", true),
		sudoers: read(sudoersFile, true),
		ledger:  read(ledgerFile, true),
		subuid:  read("subuid", true),
		subgid:  read("subgid", true),
	}
	return files, errors.Join(errs...)
}

// lockAccounts takes the lock of lckpwdf(3), which useradd and its kin honour.
// Closing the file releases it.
func lockAccounts(etc string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(etc, ".pwd.lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(15 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		err := unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil {
			return f, nil
		}
		if !errors.Is(err, unix.EAGAIN) || time.Now().After(deadline) {
			f.Close()
			return nil, fmt.Errorf("%s: %w; is another program changing accounts?", f.Name(), err)
		}
	}
}

// replaceFile swaps the file in one durable step, keeping its owner and mode.
func replaceFile(path, text string, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := mkdirPublic(dir); err != nil {
		return err
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if old, err := os.Stat(path); err == nil {
		if err := f.Chown(int(statOf(old).Uid), int(statOf(old).Gid)); err != nil {
			return err
		}
	}
	if _, err := f.WriteString(text); err != nil {
		return err
	}
	if err := f.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return durable.SyncDir(dir)
}
