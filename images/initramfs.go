package images

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bastionctl/images/kmod"
)

// maxBootFile bounds each file that is read into memory for the initramfs.
const maxBootFile = 128 << 20

// InitArchive returns the bytes to put before an image's initramfs so that
// binary runs as init. Images hold no init of ours, so an upgrade changes none.
func InitArchive(binary []byte) []byte {
	archive := newCPIO()
	archive.add("init", unix.S_IFREG|0o755, binary)
	return archive.finish()
}

// writeInitramfs packs what init needs before it has a root: microcode,
// drivers with their firmware, and the image's own mkfs, fsck and blkid.
func writeInitramfs(w io.Writer, root fs.FS, modules kmod.Index) error {
	microcode, err := microcodeArchive(root)
	if err != nil {
		return fmt.Errorf("packing the microcode: %w", err)
	}
	archive := newCPIO()
	if err := addModules(archive, root, modules); err != nil {
		return err
	}
	programs := []string{"sbin/mke2fs", "sbin/e2fsck"}
	if _, err := fs.Stat(root, "sbin/blkid"); err == nil { // it only describes disks
		programs = append(programs, "sbin/blkid")
	}
	for _, program := range programs {
		if err := addProgram(archive, root, program); err != nil {
			return fmt.Errorf("packing /%s: %w", program, err)
		}
	}
	if settings, err := readBootFile(root, "etc/mke2fs.conf"); err == nil {
		archive.add("etc/mke2fs.conf", unix.S_IFREG|0o644, settings)
	}
	_, err = w.Write(encoder().EncodeAll(archive.finish(), microcode))
	return err
}

func addModules(archive *cpio, root fs.FS, all kmod.Index) error {
	packed := kmod.Index{}
	for _, name := range all.LoadOrder(slices.Concat(kmod.Helpers, kmod.Essential, kmod.Drivers, kmod.Watchdogs)...) {
		module := all[name]
		data, err := readBootFile(root, module.File)
		if err == nil {
			err = addFirmware(archive, root, data)
		}
		if err != nil {
			return fmt.Errorf("packing the module %q: %w", name, err)
		}
		module.File = path.Join(path.Dir(kmod.IndexPath), name+".ko")
		archive.add(module.File, unix.S_IFREG|0o644, data)
		packed[name] = module
	}
	index, err := json.Marshal(packed)
	archive.add(kmod.IndexPath, unix.S_IFREG|0o644, index)
	return err
}

// BootDrivers returns the modules that an image has before its root is mounted:
// those in its initramfs, and those built into its kernel.
func (s *Store) BootDrivers(id Hash) (kmod.Index, error) {
	manifest, manifestErr := s.Manifest(id)
	root, rootErr := s.Root(id)
	if err := cmp.Or(manifestErr, rootErr); err != nil {
		return nil, err
	}
	index, err := kmod.ReadIndex(root, "lib/modules/"+manifest.KernelVersion)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(index, func(_ string, module kmod.Module) bool { return module.File != "" })
	initramfs, err := io.ReadAll(s.Open(manifest.Initramfs))
	if err != nil {
		return nil, err
	}
	plain, err := decompress(bytes.NewReader(afterCPIO(initramfs)))
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	archive, err := io.ReadAll(plain)
	if err != nil {
		return nil, err
	}
	packed := findInCPIO(archive, kmod.IndexPath) // without it, there is no JSON
	return index, json.Unmarshal(packed, &index)
}

// addProgram adds a program or library, and those that it is linked against.
func addProgram(archive *cpio, root fs.FS, name string) error {
	if archive.names[name] {
		return nil
	}
	data, err := readBootFile(root, name)
	if err != nil {
		return err
	}
	archive.add(name, unix.S_IFREG|0o755, data)
	needs, err := linkedFiles(data)
	for _, need := range needs {
		if err == nil {
			err = addProgram(archive, root, need)
		}
	}
	return err
}

func linkedFiles(program []byte) (files []string, err error) {
	if !bytes.HasPrefix(program, []byte(elf.ELFMAG)) {
		return nil, nil
	}
	f, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	if f.Machine != elf.EM_X86_64 {
		return nil, fmt.Errorf("it is built for %s, and nodes are x86-64", f.Machine)
	}
	if section := f.Section(".interp"); section != nil {
		loader, err := section.Data()
		if err != nil {
			return nil, err
		}
		files = append(files, path.Clean("/" + strings.TrimRight(string(loader), "\x00"))[1:])
	}
	libraries, err := f.ImportedLibraries()
	for _, library := range libraries {
		files = append(files, path.Join("lib/x86_64-linux-gnu", path.Base(library)))
	}
	return files, err
}

// readBootFile decompresses too, since not every kernel unpacks its own modules.
func readBootFile(root fs.FS, name string) ([]byte, error) {
	f, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	plain, err := decompress(f)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	data, err := io.ReadAll(io.LimitReader(plain, maxBootFile+1))
	if len(data) > maxBootFile {
		return nil, fmt.Errorf("%q is larger than %d MiB", name, maxBootFile>>20)
	}
	return data, err
}

func copyFile(w io.Writer, root fs.FS, name string) error {
	data, err := readBootFile(root, name)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}
