package images

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Build carries out a plan in root, which must not exist, writing the
// installers' output to log. It needs root and debootstrap.
func Build(ctx context.Context, plan Plan, root string, log io.Writer) error {
	if _, err := exec.LookPath("debootstrap"); err != nil {
		return fmt.Errorf("building an image needs debootstrap: apt install debootstrap (%w)", err)
	}
	suite, mirror, aptSources := plan.system()
	// Debootstrap unpacks by hand, slowly: it gets the least, and apt the rest.
	if err := isolated(ctx, nil, log, "debootstrap", "--variant=minbase", "--force-check-gpg", suite, root, mirror); err != nil {
		return fmt.Errorf("debootstrap: %w (it needs that system's keyring: the package debian-archive-keyring or ubuntu-keyring)", err)
	}
	if err := os.WriteFile(filepath.Join(root, "etc/apt/sources.list"), []byte(aptSources), 0o644); err != nil {
		return err
	}
	return Extend(ctx, plan, root, log)
}

// Unpack copies an image's root file system, given as its file, to root, and
// adds what apt needs there: an image made from a container has no devices.
func Unpack(ctx context.Context, file, root string, log io.Writer) error {
	const copyOut = `mkdir "$1.mount" "$2"; mount -t erofs -o loop,ro,nosuid,nodev "$1" "$1.mount"; cp -a "$1.mount/." "$2"`
	if err := isolated(ctx, nil, log, "sh", "-ec", copyOut, "sh", file, root); err != nil {
		return fmt.Errorf("unpacking the image, for which this machine's kernel needs the module erofs: %w", err)
	}
	resolvers, _ := os.ReadFile("/etc/resolv.conf") // a mirror behind a proxy needs none
	const equip = `rm -f /etc/resolv.conf; cat >/etc/resolv.conf; mkdir -p /dev; cd /dev
		for device in null:3 zero:5 random:8 urandom:9; do [ -e ${device%:*} ] || mknod -m 666 ${device%:*} c 1 ${device#*:}; done
		mkdir -p shm; ln -sfn /proc/self/fd fd; ln -sf fd/0 stdin; ln -sf fd/1 stdout; ln -sf fd/2 stderr`
	return inRoot(ctx, bytes.NewReader(resolvers), log, root, equip)
}

// Extend carries out recipes in an installed root.
func Extend(ctx context.Context, plan Plan, root string, log io.Writer) error {
	run := func(commands []string) error {
		for _, command := range commands {
			if err := inRoot(ctx, nil, log, root, command); err != nil {
				return fmt.Errorf("running %q: %w", command, err)
			}
		}
		return nil
	}
	for _, r := range plan {
		for _, to := range slices.Sorted(maps.Keys(r.Files)) {
			if err := r.Files[to].put(ctx, root, to, log); err != nil {
				return fmt.Errorf("writing %s: %w", to, err)
			}
		}
		if err := run(r.Prepare); err != nil {
			return err
		}
		if len(r.Packages) > 0 {
			if err := inRoot(ctx, nil, log, root, installPackages, r.Packages...); err != nil {
				return fmt.Errorf("installing packages: %w", err)
			}
		}
		if err := run(r.Commands); err != nil {
			return err
		}
		if r.KernelArgs != "" {
			if err := inRoot(ctx, nil, log, root, `mkdir -p "${1%/*}"; printf '\n%s\n' "$2" >>"$1"`, "/"+argsFile, r.KernelArgs); err != nil {
				return fmt.Errorf("writing the kernel arguments: %w", err)
			}
		}
	}
	return nil
}

// put writes from inside the image, so that no link there can lead out of it.
// A copy keeps its mode by default, so that a secret stays one.
func (f File) put(ctx context.Context, root, to string, log io.Writer) error {
	const write = `mkdir -p "${1%/*}/"; rm -f "$1"; cat >"$1"; chmod "$2" "$1"`
	if f.Text != nil {
		return inRoot(ctx, strings.NewReader(*f.Text), log, root, write, to, cmp.Or(f.Mode, "644"))
	}
	from, err := os.Open(f.From)
	if err != nil {
		return err
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	return inRoot(ctx, from, log, root, write, to, cmp.Or(f.Mode, fmt.Sprintf("%o", info.Mode().Perm())))
}

// installPackages starts no services, keeps the recipe's own files, and spares
// the making of an initramfs that nodes never use.
const installPackages = `
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt="apt-get --yes --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Options::=--force-confold"
$apt update --error-on=any
INITRD=No $apt upgrade
INITRD=No $apt install "$@"
$apt clean
rm -rf /usr/sbin/policy-rc.d /var/lib/apt/lists/*
`

// inRoot runs a shell script in the image, with a /dev that shows none of the
// bastion's disks.
func inRoot(ctx context.Context, in io.Reader, log io.Writer, root, script string, args ...string) error {
	const enter = `umask 022 && [ ! -L "$1/proc" ] && mkdir -p "$1/proc" && mount -t proc -o ro proc "$1/proc" && exec chroot "$@"`
	return isolated(ctx, in, log, slices.Concat([]string{"sh", "-c", enter, "sh", root, "/bin/sh", "-ec", script, "sh"}, args)...)
}

// isolated runs a program so that no mount or process outlives it.
func isolated(ctx context.Context, in io.Reader, log io.Writer, argv ...string) error {
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"}, argv...)...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C.UTF-8", "DEBIAN_FRONTEND=noninteractive"}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// Pack writes the tree at root as a tar archive that Import takes. It leaves
// out the paths that match a pattern, as path.Match has them.
func Pack(ctx context.Context, root string, archive io.Writer, leaveOut ...string) error {
	args := []string{
		"--create", "--file=-", "--directory", root, "--blocking-factor=2048", "--one-file-system", "--sort=name",
		"--numeric-owner", "--xattrs", "--sparse", "--warning=no-file-ignored", "--anchored", "--no-wildcards-match-slash",
	}
	for _, pattern := range leaveOut {
		args = append(args, "--exclude=."+pattern)
	}
	cmd := exec.CommandContext(ctx, "tar", append(args, ".")...)
	cmd.Stdout, cmd.Stderr = archive, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("packing %s: %w", root, err)
	}
	return nil
}
