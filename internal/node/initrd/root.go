package initrd

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/node"
	"bastionctl/internal/wire"
)

const (
	imageDir = "/image"
	newRoot  = "/sysroot"
)

var kernelFileSystems = map[string]string{"/dev": "devtmpfs", "/proc": "proc", "/sys": "sysfs"}

func mountKernelFileSystems() (err error) {
	for dir, kind := range kernelFileSystems {
		// They are there already when init has started a newer init.
		if mountErr := mount(kind, dir, kind, unix.MS_NOSUID, ""); !errors.Is(mountErr, unix.EBUSY) {
			err = errors.Join(err, mountErr)
		}
	}
	return err
}

func mount(source, dir, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, dir, err)
	}
	return nil
}

// mountImage mounts an order's image, under the order's own writable layer, on newRoot.
func mountImage(order wire.Order) error {
	loop, err := attachLoop(node.Cache.Path(order.Image, images.RootFile))
	if err != nil {
		return err
	}
	defer loop.Close()
	upper, work := node.LayerDir(order)+"/upper", node.LayerDir(order)+"/work"
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o700), mount(loop.Name(), imageDir, "erofs", unix.MS_RDONLY, "")); err != nil {
		return err
	}
	// Without redirect_dir, renaming a directory of the image fails, and with it some package upgrades.
	return mount("overlay", newRoot, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on", imageDir, upper, work))
}

// attachLoop returns a block device for a file. It goes away once closed and unmounted.
func attachLoop(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("finding a loop device: %w", err)
	}
	loop, err := os.Open(fmt.Sprint("/dev/loop", number))
	if err != nil {
		return nil, err
	}
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_AUTOCLEAR}}
	if err := unix.IoctlLoopConfigure(int(loop.Fd()), &config); err != nil {
		return nil, errors.Join(fmt.Errorf("attaching %s: %w", path, err), loop.Close())
	}
	return loop, nil
}

// switchRoot makes newRoot the root, taking the other mounts along.
func switchRoot() error {
	err := mount(node.Dir, newRoot+node.Dir, "", unix.MS_MOVE, "")
	for dir := range kernelFileSystems {
		err = errors.Join(err, mount(dir, newRoot+dir, "", unix.MS_MOVE, ""))
	}
	// The initramfs is memory that nothing would ever free.
	for _, name := range []string{self, "/kernel", "/modules", "/lib", "/lib64", "/sbin"} {
		err = errors.Join(err, os.RemoveAll(name))
	}
	if err := errors.Join(err, os.Chdir(newRoot)); err != nil {
		return err
	}
	if err := errors.Join(unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("switching to the image: %w", err)
	}
	for _, volume := range node.Volumes {
		// A link is the admin's own choice of a place, and may lead to a share that is not there yet.
		if _, notLink := os.Readlink(volume.MountPoint); notLink != nil {
			err = errors.Join(err, volume.Make(), mount(volume.Dir, volume.MountPoint, "", unix.MS_BIND, ""))
		}
	}
	return err
}
