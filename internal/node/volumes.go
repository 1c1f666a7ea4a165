package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"bastionctl/internal/accounts"
	"bastionctl/internal/durable"
)

// Volume is a directory of the data partition that the image sees. It outlasts reimages, but not a wipe.
type Volume struct {
	Dir, MountPoint string
	mode            fs.FileMode
}

var podman = Volume{Dir + "/containers/podman", "/var/lib/containers", 0o755}

// Volumes hold containers too, whose overlays can lie neither on the root's nor on NFS.
var Volumes = []Volume{
	{scratchDir, "/scratch", fs.ModeSticky | 0o777},
	podman,
	{Dir + "/containers/docker", "/var/lib/docker", 0o710},
	{Dir + "/containers/containerd", "/var/lib/containerd", 0o711},
}

// Make makes the volume's directory.
func (v Volume) Make() error { return errors.Join(os.MkdirAll(v.Dir, 0o700), os.Chmod(v.Dir, v.mode)) }

// wipe empties the volumes, which may be mounted.
func wipe() (err error) {
	for _, v := range Volumes {
		entries, readErr := os.ReadDir(v.Dir)
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(v.Dir, entry.Name())))
		}
	}
	return err
}

const (
	podmanStorage = "/etc/containers/storage.conf"
	writtenByUs   = "# Written by bastionctl.\n"
)

// configureContainers leaves an image's own choice of storage alone.
func configureContainers() error {
	if imageChoosesStorage() {
		return nil
	}
	return durable.WriteFile(podmanStorage, []byte(writtenByUs+`[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
rootless_storage_path = "/var/lib/containers/users/$UID"
`), 0o644)
}

func imageChoosesStorage() bool {
	text, err := os.ReadFile(podmanStorage)
	return err == nil && !strings.HasPrefix(string(text), writtenByUs)
}

// makeContainerHomes does what it can: a full disk must not keep people from logging in.
func makeContainerHomes(users []accounts.User) {
	_ = errors.Join(podman.Make(), os.Mkdir(podman.Dir+"/users", 0o755))
	for _, u := range users {
		dir := fmt.Sprint(podman.Dir, "/users/", u.UID)
		_ = errors.Join(os.Mkdir(dir, 0o700), os.Lchown(dir, u.UID, u.GID))
	}
}
