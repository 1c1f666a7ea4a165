package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"bastionctl/images/cmdline"
	"bastionctl/images/kmod"
	"bastionctl/test/netns"
	"bastionctl/test/tinyroot"
)

func TestMain(m *testing.M) { netns.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func newStore(t testing.TB) *Store {
	t.Helper()
	s, err := OpenStore(t.TempDir())
	must(t, err)
	return s
}

func add(t *testing.T, s *Store, archive []byte) *Draft {
	t.Helper()
	d, err := s.Import(t.Context(), bytes.NewReader(archive))
	must(t, err)
	must(t, d.Commit())
	must(t, d.Close())
	return d
}

func save(t *testing.T, s *Store, blob Blob, path string) {
	t.Helper()
	content, err := io.ReadAll(s.Open(blob))
	must(t, err)
	must(t, os.WriteFile(path, content, 0o600))
}

// withEntries returns the tiny root followed by more entries, which have no content.
func withEntries(t testing.TB, headers ...tar.Header) []byte {
	base := tinyroot.Tar(tinyroot.Files())
	archive := bytes.NewBuffer(base[:len(base)-2*tarBlock])
	w := tar.NewWriter(archive)
	for _, h := range headers {
		must(t, w.WriteHeader(&h))
	}
	must(t, w.Close())
	return archive.Bytes()
}

func noise(seed uint64, size int) string {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(content)
	return string(content)
}

const oddities = `
cd root
mkdir -p odd/many 'odd/!sorts before the dot' odd/empty; cd odd
for size in 0 1 4095 4096 4097 131072 1048576 3000001; do head -c $size /dev/urandom >size$size; done
for i in $(seq 700); do echo $i >many/a-rather-long-name-$i; done
echo x >"$(printf 'n%.0s' {1..255})"; echo y >$'new\nline \xff'
echo z >one; ln one two; ln one many/three; ln -s ../etc soft; ln -s /nowhere dangling
mkfifo fifo; mknod null c 1 3; mknod far b 259 70000; truncate -s 5M sparse
cp one ping; setcap cap_net_raw+ep ping
cp one suid; chown 70000:70001 suid; chmod 6755 suid; chmod 1777 empty
cp one acl; setfacl -m u:1234:rw acl; setfacl -dm g:99:rx many; setfattr -n user.note -v hello acl
touch -d '2001-02-03 04:05:06.789' one
`

const describe = `cd %s
find . -printf '%%p %%y %%m %%U:%%G %%T@ %%l\n' | sort
find . ! -type d -printf '%%p %%n %%s\n' | sort
find . -type f -print0 | sort -z | xargs -0 sha256sum
find . -print0 | sort -z | xargs -0 getfattr -hd -m - -e hex
stat -c '%%t:%%T' odd/null odd/far; stat -c %%i odd/one odd/two odd/many/three | uniq | wc -l
`

func TestTheKernelMountsExactlyWhatWasPacked(t *testing.T) {
	dir, s := t.TempDir(), newStore(t)
	must(t, os.WriteFile(dir+"/tiny.tar", tinyroot.Tar(tinyroot.Files()), 0o600))
	sh(t, dir, "mkdir root mnt; tar -C root -xf tiny.tar"+oddities)
	var archive bytes.Buffer
	must(t, Pack(t.Context(), dir+"/root", &archive))
	save(t, s, add(t, s, archive.Bytes()).Manifest.Root, dir+"/root.erofs")

	sh(t, dir, "fsck.erofs --extract root.erofs; mount -o loop,ro root.erofs mnt")
	defer sh(t, dir, "umount mnt")
	must(t, os.WriteFile(dir+"/want", []byte(sh(t, dir, fmt.Sprintf(describe, "root"))), 0o600))
	must(t, os.WriteFile(dir+"/got", []byte(sh(t, dir, fmt.Sprintf(describe, "mnt"))), 0o600))
	sh(t, dir, "diff --text want got; grep -q security.capability got; grep -q posix_acl_default got")
}

func TestACLsAsTextBecomeTheSameACLs(t *testing.T) {
	dir, s, files := t.TempDir(), newStore(t), tinyroot.Files()
	files["etc/passwd"], files["etc/group"] = "daemon:x:1:1::/:/bin/sh\n", "adm:x:4:\n"
	must(t, os.WriteFile(dir+"/tiny.tar", tinyroot.Tar(files), 0o600))
	sh(t, dir, `mkdir root mnt; tar -C root -xf tiny.tar; cd root; mkdir acl; touch acl/file
		setfacl -m u:54321:rw,u:daemon:x,g:adm:r acl/file; setfacl -dm g:adm:rx acl`)
	const show = "getfacl -Rn acl; stat -c %a acl/file"
	for _, pack := range []string{"tar --acls --sort=name -cf - .", "bsdtar --no-xattrs --format=pax -cf - ."} {
		save(t, s, add(t, s, []byte(sh(t, dir+"/root", pack))).Manifest.Root, dir+"/root.erofs")
		got := sh(t, dir, "mount -o loop,ro root.erofs mnt; trap 'cd ..; umount mnt' EXIT; cd mnt; "+show)
		if want := sh(t, dir+"/root", show); got != want {
			t.Errorf("%s gives %s, want %s", pack, got, want)
		}
	}
}

func TestKernelArgumentsAreReadAsPeopleSaveThem(t *testing.T) {
	files := tinyroot.Files()
	files[argsFile] = "\ufeff# For peer-to-peer copies.\r\niommu=pt  pci=realloc # both\r\n\r\nnvidia.NVreg_X=1"
	if got := add(t, newStore(t), tinyroot.Tar(files)).Manifest.KernelArgs; got != "iommu=pt pci=realloc nvidia.NVreg_X=1" {
		t.Errorf("got %q", got)
	}
	for _, bad := range []string{"init=/bin/sh", "bastion.server=1.2.3.4", "a=$b", `a="b c"`, "--", "#x", strings.Repeat("a ", 700)} {
		if cmdline.Check(bad) == nil {
			t.Errorf("%q passes", bad)
		}
	}
}

func TestOnlyDriversInTheInitramfsOrTheKernelCount(t *testing.T) {
	files, modules := tinyroot.Files(), "lib/modules/"+tinyroot.Kernel+"/"
	files[modules+"modules.builtin"] += "kernel/ahci.ko\n"
	files[modules+"modules.dep"] += "kernel/igb.ko:\nkernel/rare.ko:\n"
	files[modules+"modules.alias"] += "alias pci:v1d* igb\nalias pci:v2d* rare\n"
	files[modules+"kernel/igb.ko"] = "igb"
	s := newStore(t)
	drivers, err := s.BootDrivers(add(t, s, tinyroot.Tar(files)).ID)
	must(t, err)
	for device, want := range map[kmod.Device]bool{
		{Modalias: "pci:v1d7", Module: "renamed"}: true, {Modalias: "pci:v9d9", Module: "ahci"}: true,
		{Modalias: "pci:v3d7", Module: "igb"}: false, {Modalias: "pci:v2d7", Module: "rare"}: false,
	} {
		if drivers.Drives(device) != want {
			t.Errorf("%+v: want %v", device, want)
		}
	}
}

func TestIdentityIsLeftOut(t *testing.T) {
	files := tinyroot.Files()
	files["etc/ssh/ssh_host_ed25519_key"], files["./etc/machine-id"] = "SECRET", "SECRET"
	s := newStore(t)
	root, err := io.ReadAll(s.Open(add(t, s, tinyroot.Tar(files)).Manifest.Root))
	must(t, err)
	if bytes.Contains(root, []byte("SECRET")) || bytes.Contains(root, []byte("machine-id")) {
		t.Error("the image holds the identity of the machine that it was made on")
	}
}

func TestCompressionChangesNothing(t *testing.T) {
	dir, s := t.TempDir(), newStore(t)
	plain := tinyroot.Tar(tinyroot.Files())
	must(t, os.WriteFile(dir+"/plain", plain, 0o600))
	want := add(t, s, plain).ID
	for _, tool := range []string{"gzip", "xz", "zstd"} {
		if got := add(t, s, []byte(sh(t, dir, tool+" <plain"))).ID; got != want {
			t.Errorf("%s gives image %s, want %s", tool, got, want)
		}
	}
}

func TestABadArchiveIsExplainedAndLeavesNothing(t *testing.T) {
	whole := tinyroot.Tar(tinyroot.Files())
	edited := func(edit func(map[string]string)) []byte {
		files := tinyroot.Files()
		edit(files)
		return tinyroot.Tar(files)
	}
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write(whole)
	must(t, w.Close())
	zipped.Bytes()[zipped.Len()-6] ^= 1

	for name, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"empty":               {nil, "not a tar archive"},
		"text":                {bytes.Repeat([]byte("hello\n"), 999), "not a tar archive"},
		"cut in a file":       {whole[:tarBlock+3], "cut short"},
		"cut between entries": {whole[:len(whole)-2*tarBlock], "cut short"},
		"wrong checksum":      {zipped.Bytes(), "checksum"},
		"in a folder":         {tinyroot.Tar(map[string]string{"rootfs/etc/x": ""}), "pack the root itself"},
		"no kernel":           {edited(func(f map[string]string) { delete(f, "boot/vmlinuz-"+tinyroot.Kernel) }), "add the package linux-image-amd64"},
		"no sshd":             {edited(func(f map[string]string) { delete(f, "usr/sbin/sshd") }), "add the package openssh-server"},
		"no drop-ins":         {edited(func(f map[string]string) { f["etc/ssh/sshd_config"] = "" }), "needs the line: Include"},
		"no modules":          {edited(func(f map[string]string) { f["boot/vmlinuz-6.10.0"] = "" }), `no modules for kernel "6.10.0"`},
		"odd kernel name":     {edited(func(f map[string]string) { f["boot/vmlinuz-9\x1b[2J"] = "" }), "not the name of a kernel"},
		"no erofs":            {edited(func(f map[string]string) { f["lib/modules/"+tinyroot.Kernel+"/modules.builtin"] = "" }), "no erofs module"},
		"path leads out":      {withEntries(t, tar.Header{Name: "../../etc/passwd"}), "leads out of the image"},
		"through a link":      {withEntries(t, tar.Header{Name: "out", Typeflag: tar.TypeSymlink, Linkname: "/etc"}, tar.Header{Name: "out/passwd"}), "not a directory"},
		"link to nothing":     {withEntries(t, tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "/etc/shadow"}), "does not hold"},
		"ACL of a stranger":   {withEntries(t, tar.Header{Name: "x", PAXRecords: map[string]string{"SCHILY.acl.access": "user:eve:r--,mask::rw-"}}), `no user "eve"`},
		"kernel argument":     {edited(func(f map[string]string) { f[argsFile] = "quiet;reboot" }), "may hold only"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			if _, err := s.Import(t.Context(), bytes.NewReader(c.archive)); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if left, _ := filepath.Glob(s.dir + "/*/*"); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	var archive bytes.Buffer
	must(t, tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 40}))
	if _, err := newStore(t).Import(t.Context(), &archive); err == nil || !strings.Contains(err.Error(), "at most 256 GiB") {
		t.Errorf("got %v", err)
	}
}

func TestTheInitramfsHoldsMicrocodeFirmwareAndToolsThatRun(t *testing.T) {
	files := tinyroot.Files()
	for line := range strings.Lines(sh(t, "/", `echo /sbin/mke2fs; ldd /sbin/mke2fs | grep -o '/[^ ]*'`)) {
		content, err := os.ReadFile(strings.TrimSpace(line))
		must(t, err)
		files[strings.TrimSpace(line)[1:]] = string(content)
	}
	files["lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"] = files["lib64/ld-linux-x86-64.so.2"]
	dir, s := t.TempDir(), newStore(t)
	files["lib/modules/"+tinyroot.Kernel+"/kernel/ext4.ko"] = sh(t, dir, `printf '%s\n' '.section .modinfo' '.asciz "firmware=nic/a.bin", "firmware=absent", "firmware=../../etc/ssh/sshd_config"' | as -o m.ko; cat m.ko`)
	for name, content := range map[string]string{
		"nic/a.bin.zst": sh(t, dir, "printf 'wanted ' | zstd"), "nic/b.bin": "unwanted ", "amd-ucode/microcode_amd.bin": "amd ", "amd-ucode/README": "text ",
		"intel-ucode/06-55-04": "intel1 ", "intel-ucode/06-6a-06.initramfs": "intel2 ",
	} {
		files["lib/firmware/"+name] = content
	}
	save(t, s, add(t, s, tinyroot.Tar(files)).Manifest.Initramfs, dir+"/initramfs")
	must(t, os.WriteFile(dir+"/head", InitArchive([]byte("odd size")), 0o600))
	out := sh(t, dir, "mkdir root; cd root; cpio -i <../head; cpio -i <../initramfs; "+
		`tail -c +$(LC_ALL=C grep -Pabom1 '\x28\xb5\x2f\xfd' ../initramfs | awk -F: '{print $1 + 1; exit}') ../initramfs | zstd -dc | cpio -i
		cat init kernel/x86/microcode/*; find lib/firmware -type f | xargs cat; ls modules; chroot . /sbin/mke2fs -V`)
	for _, want := range []string{"odd size", "amd intel1 intel2 wanted ext4", "ext4.ko\nindex.json\njbd2.ko", "mke2fs 1."} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in %s", want, out)
		}
	}
}

func TestAnNVIDIADriverNeedsModulesForTheImagesKernel(t *testing.T) {
	files := tinyroot.Files()
	files["usr/src/nvidia-current-535/dkms.conf"] = ""
	files["lib/modules/5.10.0-host/modules.dep"] = "updates/nvidia-current.ko:\nupdates/nvidia-current-uvm.ko:\n"
	_, err := newStore(t).Import(t.Context(), bytes.NewReader(tinyroot.Tar(files)))
	if err == nil || !strings.Contains(err.Error(), "add the package linux-headers-"+tinyroot.Kernel) {
		t.Errorf("got %v", err)
	}
	files["lib/modules/"+tinyroot.Kernel+"/modules.dep"] += files["lib/modules/5.10.0-host/modules.dep"]
	add(t, newStore(t), tinyroot.Tar(files))
}

func FuzzAnyModuleSurvivesTheInitramfs(f *testing.F) {
	f.Add([]byte("\x7fELF\x02\x01\x01firmware=a"))
	f.Fuzz(func(t *testing.T, module []byte) {
		archive := newCPIO()
		must(t, addFirmware(archive, fstest.MapFS{}, module))
		archive.add("m.ko", 0, module)
		microcode, err := microcodeArchive(fstest.MapFS{})
		must(t, err)
		packed := archive.finish()
		if got := findInCPIO(afterCPIO(append(microcode, packed...)), "m.ko"); !bytes.Equal(got, module) {
			t.Errorf("got %q", got)
		}
	})
}
