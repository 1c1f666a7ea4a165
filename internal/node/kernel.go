package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/node/bootloader"
	"bastionctl/internal/wire"
)

// Route is how a node gets to a kernel.
type Route int

// It runs already, or follows by kexec, or after a reset.
const (
	Stay Route = iota
	Kexec
	Firmware
)

func (d *data) runsKernelOf(order wire.Order) (bool, error) {
	manifest, err := Cache.Manifest(order.Image)
	return err == nil && manifest.BootID(order.KernelArgs) == d.state.Params.Kernel, err
}

// linux returns how to start an order's kernel, with this binary as init.
func (d *data) linux(order wire.Order, from string, trial bool) (linux bootloader.Linux, err error) {
	manifest, err := Cache.Manifest(order.Image)
	if err != nil {
		return linux, err
	}
	params := d.state.Params
	params.Kernel, params.From, params.Trial = manifest.BootID(order.KernelArgs), from, 0
	if trial {
		params.Trial = order.Number
	}
	kernel, kernelErr := os.ReadFile(Cache.Path(order.Image, images.KernelFile))
	initramfs, initramfsErr := os.ReadFile(Cache.Path(order.Image, images.InitramfsFile))
	linux = bootloader.Linux{Kernel: kernel, Initramfs: append(images.InitArchive(d.self.Content), initramfs...), Args: params.Args(order.KernelArgs)}
	return linux, errors.Join(kernelErr, initramfsErr)
}

// loadKexec readies an order's kernel to follow the running one.
func (d *data) loadKexec(order wire.Order) error {
	linux, err := d.linux(order, wire.FromKexec, order != d.state.Good)
	if err != nil {
		return err
	}
	return bootloader.LoadKexec(linux)
}

// fromDisk returns what the disk is to start at power-on: the image that is known to work, or else the first.
func (d *data) fromDisk(first wire.Order) (bootloader.Linux, error) {
	return d.linux(cmp.Or(d.state.Good, first), wire.FromDisk, false)
}

// selectGood has the disk start the image that is known to work.
func (d *data) selectGood() error {
	linux, err := d.fromDisk(d.state.Good)
	if err != nil {
		return err
	}
	return EFI.Select(linux, nil)
}

// bookFirmwareBoot has the disk and the network each start an order's kernel
// once. Either may fail, since the firmware asks only one of them.
func (d *data) bookFirmwareBoot(ctx context.Context, l *link, order wire.Order, efiErr error) {
	good, goodErr := d.fromDisk(order)
	trial, trialErr := d.linux(order, wire.FromDisk, true)
	err := errors.Join(efiErr, goodErr, trialErr)
	if err == nil {
		err = EFI.Select(good, &trial)
	}
	if err != nil {
		l.log.Warn("the disk will not start the new kernel", "error", err)
	}
	l.update(func(r *wire.Report) { r.Netboot = order.Number })
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ctx.Err() == nil && !l.latest().Netboot {
		sleep(ctx, 20*time.Millisecond)
	}
}

var errUnbootable = errors.New("this node cannot load the image's kernel")

// What kexec_file_load says of a signature that is missing or not trusted, and of a file that is no kernel.
var kernelRefusals = []error{unix.EPERM, unix.EKEYREJECTED, unix.ENOKEY, unix.ENODATA, unix.EBADMSG, unix.ENOEXEC}

// vetKernel refuses, while the node still works, a kernel that Secure Boot would.
// If the good kernel does not load either, it is kexec that is switched off.
func vetKernel(good, order wire.Order) error {
	if good.Number == 0 || good.Image == order.Image {
		return nil
	}
	err := bootloader.TryKernel(Cache.Path(order.Image, images.KernelFile))
	if slices.Contains(kernelRefusals, err) && bootloader.TryKernel(Cache.Path(good.Image, images.KernelFile)) == nil {
		return fmt.Errorf("%w (%w): under Secure Boot it must be signed by the distribution of %s, as linux-image-amd64 is by Debian", errUnbootable, err, good.ImageName)
	}
	return nil
}
