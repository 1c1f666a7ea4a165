package images

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

// Build installs a recipe into the empty directory root, writing the
// installers' output to log. It needs root and debootstrap.
func Build(ctx context.Context, r Recipe, root string, log io.Writer) error {
	if _, err := exec.LookPath("debootstrap"); err != nil {
		return fmt.Errorf("building an image needs debootstrap: apt install debootstrap (%w)", err)
	}
	// Debootstrap unpacks by hand, slowly: it gets the least, and apt the rest.
	if err := isolated(ctx, log, "debootstrap", "--variant=minbase", "--force-check-gpg", r.Suite, root, r.Mirror); err != nil {
		return fmt.Errorf("debootstrap: %w (on Ubuntu it needs the package debian-archive-keyring)", err)
	}
	if err := os.WriteFile(filepath.Join(root, "etc/apt/sources.list"), []byte(r.aptSources()), 0o644); err != nil {
		return err
	}
	return Extend(ctx, r, root, log)
}

// Extend adds a recipe's packages to an installed root, and runs its commands.
func Extend(ctx context.Context, r Recipe, root string, log io.Writer) error {
	if err := inRoot(ctx, log, root, installPackages, r.Packages...); err != nil {
		return fmt.Errorf("installing packages: %w", err)
	}
	for _, command := range r.Commands {
		if err := inRoot(ctx, log, root, command); err != nil {
			return fmt.Errorf("running %q: %w", command, err)
		}
	}
	return nil
}

// installPackages starts no services, and spares the making of an initramfs
// that nodes never use.
const installPackages = `
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt="apt-get --yes --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io"
$apt update --error-on=any
$apt upgrade
INITRD=No $apt install "$@"
$apt clean
rm -rf /usr/sbin/policy-rc.d /var/lib/apt/lists/*
`

// inRoot runs a shell script in the image, with a /dev that shows none of the
// bastion's disks.
func inRoot(ctx context.Context, log io.Writer, root, script string, args ...string) error {
	const enter = `umask 022 && mount -t proc -o ro proc "$1/proc" && exec chroot "$@"`
	return isolated(ctx, log, slices.Concat([]string{"sh", "-c", enter, "sh", root, "/bin/sh", "-ec", script, "sh"}, args)...)
}

// isolated runs a program so that no mount or process outlives it.
func isolated(ctx context.Context, log io.Writer, argv ...string) error {
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"}, argv...)...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C.UTF-8", "DEBIAN_FRONTEND=noninteractive"}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// Pack writes the tree at root as a tar archive that Import takes.
func Pack(ctx context.Context, root string, archive io.Writer) error {
	cmd := exec.CommandContext(ctx, "tar", "--create", "--file=-", "--directory", root,
		"--one-file-system", "--sort=name", "--numeric-owner", "--xattrs", ".")
	cmd.Stdout, cmd.Stderr = archive, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("packing %s: %w", root, err)
	}
	return nil
}
