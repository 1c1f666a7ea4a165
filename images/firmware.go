package images

import (
	"bytes"
	"debug/elf"
	"errors"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const firmwareDir = "lib/firmware"

// addFirmware adds what the image has of the files that a module may ask for.
func addFirmware(archive *cpio, root fs.FS, module []byte) error {
	for _, name := range firmwareOf(module) {
		name = path.Join(firmwareDir, path.Clean("/"+name))
		for _, packing := range []string{"", ".xz", ".zst"} {
			if data, err := readBootFile(root, name+packing); err == nil {
				archive.add(name, unix.S_IFREG|0o644, data)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func firmwareOf(module []byte) (names []string) {
	f, err := elf.NewFile(bytes.NewReader(module))
	if err != nil || f.Section(".modinfo") == nil {
		return nil
	}
	info, _ := f.Section(".modinfo").Data() // the kernel will refuse such a module
	for entry := range strings.SplitSeq(string(info), "\x00") {
		if name, ok := strings.CutPrefix(entry, "firmware="); ok {
			names = append(names, name)
		}
	}
	return names
}

// microcodeArchive returns the CPUs' updates as the kernel looks for them at its
// very start: one file for each vendor, in an archive that is not compressed.
func microcodeArchive(root fs.FS) ([]byte, error) {
	archive := newCPIO()
	// Intel's that are unsafe to load late end in .initramfs.
	for _, vendor := range [][2]string{{"AuthenticAMD", "amd-ucode/*.bin"}, {"GenuineIntel", "intel-ucode/??-??-??*"}} {
		files, _ := fs.Glob(root, firmwareDir+"/"+vendor[1]) // fails only on a bad pattern
		var all bytes.Buffer
		for _, file := range files {
			if err := copyFile(&all, root, file); err != nil {
				return nil, err
			}
			if all.Len() > maxBootFile {
				return nil, errors.New("the image's microcode is larger than any vendor's")
			}
		}
		if all.Len() > 0 {
			archive.add("kernel/x86/microcode/"+vendor[0]+".bin", unix.S_IFREG|0o644, all.Bytes())
		}
	}
	return archive.finish(), nil
}

// SignedLoaders is an image's own way past Secure Boot. A shim trusts only the
// GRUB and kernels of its distribution, so the bastion's would not do.
type SignedLoaders struct{ Shim, GRUB, KeyManager []byte }

// SignedLoaders returns none if the image lacks the shim or GRUB.
func (s *Store) SignedLoaders(id Hash) (loaders SignedLoaders, err error) {
	root, err := s.Root(id)
	if err != nil {
		return loaders, err
	}
	read := func(names ...string) []byte {
		for _, name := range names {
			if data, readErr := readBootFile(root, "usr/lib/"+name); !errors.Is(readErr, fs.ErrNotExist) {
				err = errors.Join(err, readErr)
				return data
			}
		}
		return nil
	}
	loaders = SignedLoaders{read("shim/shimx64.efi.signed"), read("grub/x86_64-efi-signed/grubnetx64.efi.signed"), read("shim/mmx64.efi.signed", "shim/mmx64.efi")}
	if err != nil || loaders.Shim == nil || loaders.GRUB == nil {
		return SignedLoaders{}, err
	}
	return loaders, nil
}
