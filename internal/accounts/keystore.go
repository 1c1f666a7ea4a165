package accounts

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/crypto/ssh"
)

// Whatever in this file touches a home must run inside asOwner.

const maxKeyFile = 1 << 20

func keysPath(u User) string { return filepath.Join(u.Home, ".ssh", "authorized_keys") }

func readKeys(u User) ([]byte, error) {
	f, err := openTrusted(u, keysPath(u), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readBounded(f)
}

func appendKeys(u User, keys []authorizedKey) error {
	return appendTo(u, func(old []byte) ([]byte, error) { return linesToAppend(old, keys) })
}

// appendTo adds to u's authorized_keys what more returns for its content.
func appendTo(u User, more func(old []byte) ([]byte, error)) error {
	if err := os.Mkdir(filepath.Dir(keysPath(u)), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	f, err := openTrusted(u, keysPath(u), os.O_RDWR|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return err
	}
	defer f.Close()
	old, err := readBounded(f)
	if err != nil {
		return err
	}
	lines, err := more(old)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	if _, err := f.Write(lines); err != nil {
		return err
	}
	return f.Sync()
}

// checkSameOptions fails if a key is listed with other options: of two lines for one key, the laxer would decide.
func checkSameOptions(listed, keys []authorizedKey) error {
	for _, k := range keys {
		if slices.ContainsFunc(listed, func(l authorizedKey) bool { return l.is(k.key) && !slices.Equal(l.options, k.options) }) {
			return fmt.Errorf("the key %s is already listed with other options; edit that line", ssh.FingerprintSHA256(k.key))
		}
	}
	return nil
}

// linesToAppend returns what the file old needs at its end to hold keys.
func linesToAppend(old []byte, keys []authorizedKey) ([]byte, error) {
	var lines []byte
	present := parseAuthorizedKeys(old)
	if err := checkSameOptions(keys, keys); err != nil {
		return nil, err
	}
	for _, k := range keys {
		if !slices.ContainsFunc(present, func(p authorizedKey) bool { return p.is(k.key) }) {
			present = append(present, k)
			lines = fmt.Appendln(lines, k)
		}
	}
	if len(lines) > 0 && len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")) {
		lines = append([]byte("\n"), lines...)
	}
	if len(old)+len(lines) > maxKeyFile {
		return nil, errors.New("it would grow beyond 1 MiB; remove old keys")
	}
	return lines, nil
}

// openTrusted opens a file of u's keys if sshd's StrictModes would trust it.
func openTrusted(u User, path string, flag int) (*os.File, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	f, err := os.OpenFile(path, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o600)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(checkFile(u, f), checkFolders(u, f.Name())); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func checkFile(u User, f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; replace it with one", f.Name())
	}
	return checkMode(u, f.Name(), info)
}

// checkFolders checks the folders above the real file, up to the home or else to /.
func checkFolders(u User, file string) error {
	path, err := filepath.EvalSymlinks(file)
	if err != nil {
		return err
	}
	home, err := filepath.EvalSymlinks(u.Home)
	if err != nil {
		return err
	}
	for path != home && path != "/" {
		path = filepath.Dir(path)
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if err := checkMode(u, path, info); err != nil {
			return err
		}
	}
	return nil
}

func checkMode(u User, path string, info fs.FileInfo) error {
	if uid := int(statOf(info).Uid); uid != u.UID && uid != 0 {
		return fmt.Errorf("%s belongs to uid %d; run `chown %s %[1]s`", path, uid, u.Name)
	}
	if info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("others can write to %s; run `chmod go-w %[1]s`", path)
	}
	return nil
}

func readBounded(f *os.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFile+1))
	if len(data) > maxKeyFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB; remove old keys", f.Name())
	}
	return data, err
}
