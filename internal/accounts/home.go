package accounts

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const skeleton = "/etc/skel"

// EnsureHome creates u's cluster home in homes, from /etc/skel, if it is absent.
func EnsureHome(u User, homes string) error {
	if !plainName.MatchString(u.Name) {
		return errBadName(u.Name)
	}
	err := checkHome(u, homes)
	if home := u.at(homes).Home; err == nil && !exists(home) {
		err = createHome(u, home, u.keyHolder(homes) != u)
	}
	if err != nil {
		return fmt.Errorf("preparing the home of %s: %w", u.Name, err)
	}
	return nil
}

// welcome is EnsureHome for an account that is joining, whose old keys are to
// count even if its cluster home was made beforehand.
func welcome(u User, homes string) error {
	if err := EnsureHome(u, homes); err != nil || u.keyHolder(homes) == u {
		return err
	}
	return markOldKeys(u.at(homes))
}

func markOldKeys(u User) error {
	return asOwner(u, func() error {
		return appendTo(u, func(old []byte) ([]byte, error) {
			if bytes.Contains(old, []byte(keepOldKeys)) {
				return nil, nil
			}
			return []byte("\n" + keepOldKeys + "\n"), nil
		})
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// checkHome fails if something else is in the place of u's cluster home.
func checkHome(u User, homes string) error {
	home := u.at(homes).Home
	info, err := os.Stat(home)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && (!info.IsDir() || int(statOf(info).Uid) != u.UID) {
		err = fmt.Errorf("%s is not a folder that uid %d owns; chown it or move it away", home, u.UID)
	}
	return err
}

// createHome fills a draft and renames it, so that a home is never half made.
func createHome(u User, home string, hasOldKeys bool) error {
	if err := mkdirPublic(filepath.Dir(home)); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(home), ".new-")
	if err != nil {
		return err
	}
	err = chownDir(u, draft)
	if err == nil {
		err = copySkeleton(u, draft)
	}
	if err == nil && hasOldKeys {
		inDraft := u
		inDraft.Home = draft
		err = markOldKeys(inDraft)
	}
	if err == nil {
		err = os.Rename(draft, home)
	}
	return errors.Join(err, removeHome(u, draft))
}

// mkdirPublic is MkdirAll with mode 0755, whatever the umask.
func mkdirPublic(dir string) error {
	if exists(dir) {
		return nil
	}
	if err := mkdirPublic(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// chownDir follows no link, because nodes can write to the share.
func chownDir(u User, dir string) error {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Chown(u.UID, u.GID)
}

// copySkeleton reads as root, since a skeleton may be private, and writes as u.
func copySkeleton(u User, home string) error {
	skel := os.DirFS(skeleton)
	return fs.WalkDir(skel, ".", func(name string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return copyEntry(u, filepath.Join(skeleton, name), filepath.Join(home, name), info.Mode())
	})
}

func copyEntry(u User, from, to string, mode fs.FileMode) error {
	switch mode.Type() {
	case fs.ModeDir:
		return asOwner(u, func() error { return os.Mkdir(to, mode.Perm()|0o700) })
	case fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return asOwner(u, func() error { return os.Symlink(target, to) })
	case 0:
		data, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		return asOwner(u, func() error { return os.WriteFile(to, data, mode.Perm()) })
	}
	return nil
}

// removeHome empties home as u, who may not remove the folder itself.
func removeHome(u User, home string) error {
	_ = asOwner(u, func() error { return os.RemoveAll(home) })
	if err := os.Remove(home); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }
