package pxe

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestFileName(t *testing.T) {
	for _, asked := range []string{"snponly.efi", "/snponly.efi", `\snponly.efi`, "//snponly.efi", "./snponly.efi", "SNPONLY.EFI", "snponly.efi\xff", "snponly.efi\xffjunk"} {
		if name := fileName(asked); name != uefiLoader {
			t.Errorf("fileName(%q) = %q", asked, name)
		}
	}
	for _, asked := range []string{"qemu/snponly.efi", "../snponly.efi", `..\snponly.efi`} {
		if fileName(asked) == uefiLoader {
			t.Errorf("%q is taken for the loader", asked)
		}
	}
}

func TestAFileArrivesWholeThroughLossOrNotAtAll(t *testing.T) {
	kernel, short := strings.Repeat("kernel", 100_000), fileOf("initrd")
	short.Size++
	inventory := serve(t, &Boot{Kernel: fileOf(kernel), Initrd: short})
	sh(t, `ip netns exec node nft 'add table ip loss; add chain ip loss in { type filter hook input priority 0; }; add rule ip loss in numgen inc mod 20 9 drop'`)
	if got := curl(t, "tftp://10.20.0.1/"+kernelName); got != kernel {
		t.Errorf("got %d bytes", len(got))
	}
	inventory.wantSteps(t, "gpu01 kernel")
	if got := curl(t, "tftp://10.20.0.1/"+initrdName+" || echo failed"); got != "failed\n" {
		t.Errorf("of a file that is cut short, got %q", got)
	}
	inventory.wantSteps(t, "gpu01 unsent")
}

func TestSlowFirmwareIsNotSentEveryBlockTwice(t *testing.T) {
	const blocks = 60
	serve(t, &Boot{Kernel: fileOf(strings.Repeat("k", 512*blocks-1))})
	conn := udpOn(t, "node", "10.20.0.11:0")
	first, from := tftpRead(t, conn, kernelName)
	packets := 1
	for packet, wanted := []byte(first), uint16(1); wanted < blocks; packets++ {
		if binary.BigEndian.Uint16(packet[2:]) == wanted {
			time.Sleep(15 * time.Millisecond)
			send(t, conn, from, fmt.Append(nil, "\x00\x04", string(packet[2:4])))
			wanted++
		}
		packet, _ = receive(t, conn)
	}
	if packets > blocks*3/2 {
		t.Errorf("%d blocks took %d packets", blocks, packets)
	}
}
