package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	goerofs "github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/images/diff"
	"bastionctl/internal/accounts"
	"bastionctl/internal/run"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

// traces are what running leaves in a system: this machine's, or its users', secrets included.
var traces = []string{
	"/tmp/*", "/var/tmp/*", "/run/*", "/root/.*history", "/root/.lesshst", "/var/mail/*", "/var/spool/cron/atjobs/*", "/var/crash/*",
	"/root/.ssh/id_*", "/root/.docker/config.json", "/root/.config/containers/auth.json", "/etc/krb5.keytab",
	"/etc/*-", "/etc/.pwd.lock", "/etc/.updated", "/var/.updated", "/etc/ssh/ssh_host_*", "/var/lib/dbus/machine-id",
	"/var/log/*.*", "/var/log/*/*.*", "/var/log/journal/*", "/var/log/?tmp", "/var/log/lastlog", "/var/log/faillog", "/var/log/syslog",
	"/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret", "/var/lib/systemd/timers", "/var/lib/systemd/linger",
	"/var/lib/systemd/coredump", "/var/lib/systemd/pstore", "/var/lib/systemd/timesync", "/var/lib/nfs/sm/*", "/var/lib/sudo/lectured/*",
	"/etc/docker/key.json", "/etc/cni/net.d/cni.lock", "/var/lib/cni",
	"/var/backups/*", "/var/cache/apparmor/*", "/var/cache/apt/*.bin", "/var/cache/apt/archives/*.deb", "/var/lib/apt/lists/*",
}

// notOfTheImage returns patterns for all that a capture leaves out. The files
// that init and the agent write are listed by the code that writes them.
func notOfTheImage() []string {
	d := &data{key: make([]byte, 64)}
	patterns := slices.Concat(traces, systemd.NodeFiles(), accounts.OwnFiles(), []string{Dir, sshdDropInPath})
	for _, files := range []map[string]string{d.identityFiles(), d.nameFiles(), d.trustFiles()} {
		patterns = slices.AppendSeq(patterns, maps.Keys(files))
	}
	for _, volume := range Volumes {
		if _, notLink := os.Readlink(volume.MountPoint); notLink != nil {
			patterns = append(patterns, volume.MountPoint)
		}
	}
	if !imageChoosesStorage() {
		patterns = append(patterns, podmanStorage)
	}
	crontabs, _ := filepath.Glob("/var/spool/cron/crontabs/*") // fails only on a bad pattern
	return append(patterns, slices.DeleteFunc(crontabs, func(name string) bool { return path.Base(name) == "root" })...)
}

// compare leaves out the paths that match a pattern.
func compare(ctx context.Context, before, after diff.System, patterns []string) (diff.Result, error) {
	result, err := diff.Compare(ctx, before, after, func(name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // they are ours, and well formed
			return matched
		})
	})
	// Nor does a directory count that was made only to hold such files.
	result.Files = slices.DeleteFunc(result.Files, func(f diff.File) bool {
		return f.Change != "changed" && slices.ContainsFunc(patterns, func(pattern string) bool { return strings.HasPrefix(pattern, f.Path+"/") })
	})
	return result, err
}

// Capture writes this node's system as an archive to import.
func Capture(ctx context.Context, archive io.Writer) error {
	root, err := bareRoot(ctx)
	if err != nil {
		return err
	}
	return images.Pack(ctx, root, archive, notOfTheImage()...)
}

// Changes compares this node's system with its image.
func Changes(ctx context.Context) (diff.Result, error) {
	d, err := loadData()
	if err != nil {
		return diff.Result{}, err
	}
	file, err := os.Open(Cache.Path(d.state.Running.Image, images.RootFile))
	if err != nil {
		return diff.Result{}, err
	}
	defer file.Close()
	image, imageErr := goerofs.Open(file)
	root, rootErr := bareRoot(ctx)
	if err := errors.Join(imageErr, rootErr); err != nil {
		return diff.Result{}, err
	}
	const journal = "/var/log/journal" // to which systemd gives an ACL at every boot
	return compare(ctx, diff.Image(image), diff.Directory(root), append(notOfTheImage(), journal))
}

// bareRoot shows the root with nothing mounted on it, and without the cluster's
// accounts. It does so in a namespace of the calling goroutine's own, so the
// node itself sees no change.
func bareRoot(ctx context.Context) (root string, err error) {
	const scratch = "/run"
	root = scratch + "/root"
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return "", os.NewSyscallError("unshare", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return "", os.NewSyscallError("mount", err)
	}
	stripped, err := accounts.Strip("/")
	if err := errors.Join(err, unix.Mount("tmpfs", scratch, "tmpfs", 0, "mode=700"), os.Mkdir(root, 0o700), unix.Mount("/", root, "", unix.MS_BIND, "")); err != nil {
		return "", fmt.Errorf("looking at the root: %w", err)
	}
	for name, text := range stripped {
		copied := path.Join(scratch, path.Base(name))
		err = errors.Join(err, run.Quietly(ctx, "cp", "--preserve=all", name, copied), os.WriteFile(copied, []byte(text), 0),
			unix.Mount(copied, root+name, "", unix.MS_BIND, ""))
	}
	return root, err
}

// LogCommand returns a line for a node's shell that prints what went wrong in
// this boot, and in the trial of an order if that left a journal.
func LogCommand(failed wire.Order) string {
	// A complaint that repeats would otherwise crowd out its cause.
	const show = `show() { journalctl --quiet --no-pager --priority=warning --lines=2000 "$@" | uniq --skip-fields=5 | tail -30; }`
	journal := LayerDir(failed) + "/upper/var/log/journal"
	return fmt.Sprintf(`%s
		if [ -d %s ]; then echo "Journal of the failed trial:"; show --directory %[2]s; echo; fi
		echo "Journal of this boot:"; show --boot`, show, journal)
}
