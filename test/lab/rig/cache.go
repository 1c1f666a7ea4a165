package rig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/run"
)

// What tests and benchmarks run on a light node, beyond the stock image.
var lightRecipe = images.Recipe{Packages: []string{"git", "python3", "x11-utils", "netcat-openbsd", "zstd", "udpcast"}}

// The bastion's own needs, the tools with which tests probe it, and SSH clients.
var bastionRecipe = images.Recipe{
	Packages: []string{
		"nfs-kernel-server", "nftables", "ipxe", "atftp", "isc-dhcp-client", "nginx-light", "kexec-tools",
		"putty-tools", "dropbear-bin", "python3-paramiko", "ansible-core", "sshfs", "xvfb", "openssh-tests",
	},
	Commands: []string{script("bastion-setup"), "systemctl disable nginx"},
}

// cache is the directory of what takes minutes to make: the stock image as
// debian.tar, a light node's system as light/, and the bastion's as bastion/
// and bastion.img. Each adds to the one before.
type cache string

func (c cache) path(name string) string { return filepath.Join(string(c), name) }

// openCache makes whatever the cache lacks. Its name changes with its recipes.
func openCache(ctx context.Context, bastionctl string, out io.Writer) (cache, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	stock, err := images.StockRecipe(images.DefaultRecipe)
	if err != nil {
		return "", err
	}
	recipes := sha256.Sum256(fmt.Append(stock, lightRecipe, bastionRecipe))
	c := cache(filepath.Join(base, "bastionctl", fmt.Sprintf("lab-%x", recipes[:6])))
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return "", err
	}
	lock, err := os.Open(string(c))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(c.path("complete")); err == nil {
		return c, nil
	}
	fmt.Fprintf(out, "Building the Debian image and the bastion's system in %s. This takes a few minutes, once.\n", c)
	if err := c.fill(ctx, bastionctl, out); err != nil {
		return "", fmt.Errorf("%w (see %s)", err, c.path("build.log"))
	}
	return c, os.WriteFile(c.path("complete"), nil, 0o600)
}

func (c cache) fill(ctx context.Context, bastionctl string, out io.Writer) error {
	log, err := os.Create(c.path("build.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	sh := func(line string) error {
		cmd := exec.CommandContext(ctx, "sh", "-ec", line, bastionctl)
		cmd.Dir, cmd.Stdout, cmd.Stderr = string(c), log, log
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // lets the build clear up
		return cmd.Run()
	}
	fmt.Fprintln(out, "host# bastionctl image build --output debian.tar")
	if err := sh(`exec "$0" image build --output debian.tar`); err != nil {
		return err
	}
	if err := sh(`rm -rf light bastion bastion.img; mkdir light; tar -C light -xf debian.tar --numeric-owner --xattrs --xattrs-include='*'`); err != nil {
		return err
	}
	if err := images.Extend(ctx, images.Plan{lightRecipe}, c.path("light"), log); err != nil {
		return err
	}
	if err := sh(`cp -a light bastion`); err != nil {
		return err
	}
	if err := images.Extend(ctx, images.Plan{bastionRecipe}, c.path("bastion"), log); err != nil {
		return err
	}
	return sh(`mke2fs -q -t ext4 -d bastion bastion.img 16G`)
}

// build compiles the product, and the program that stands in for a light node's init.
func build(ctx context.Context, dir string) error {
	root, err := ModuleRoot(ctx)
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", dir+"/", "./cmd/bastionctl", "./test/lab/light")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	_, buildErr := run.Cmd(cmd)
	return errors.Join(err, buildErr)
}

// installTools installs the packages that a lab needs, if any is missing.
func installTools(ctx context.Context, out io.Writer) error {
	if os.Geteuid() != 0 {
		return errors.New("the lab makes namespaces, so it needs root")
	}
	root, err := ModuleRoot(ctx)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(root, "test/setup.sh"), "lab")
	cmd.Stdout, cmd.Stderr = out, out
	return cmd.Run()
}

// ModuleRoot returns the top of the source tree.
func ModuleRoot(ctx context.Context) (string, error) {
	gomod, err := run.Output(ctx, "go", "env", "GOMOD")
	return filepath.Dir(strings.TrimSpace(gomod)), err
}
