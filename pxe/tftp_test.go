package pxe

import "testing"

func TestLoaderName(t *testing.T) {
	for _, asked := range []string{"snponly.efi", "/snponly.efi", `\snponly.efi`, "//snponly.efi", "./snponly.efi", "snponly.efi\xff", "snponly.efi\xffjunk"} {
		if name, ok := loaderName(asked); !ok || name != uefiLoader {
			t.Errorf("loaderName(%q) = %q, %v", asked, name, ok)
		}
	}
	for _, asked := range []string{"", "ipxe.iso", "qemu/snponly.efi", "../snponly.efi", `..\x`, "/etc/hostname"} {
		if name, ok := loaderName(asked); ok {
			t.Errorf("loaderName(%q) accepted %q", asked, name)
		}
	}
}
