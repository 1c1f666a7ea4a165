package kmod

import (
	"fmt"
	"os/exec"
	"testing"
)

// A stand-in for the parts of sysfs that lead to a SATA disk, and to an NVMe one with several paths.
const sysfs = `
device() { mkdir -p "$1/driver"; echo "$2" >"$1/modalias"; ln -s "/sys/module/$3" "$1/driver/module"; }
device pci/vmd pci:vmd vmd; device pci/vmd/bridge pci:bridge shpchp; device pci/vmd/bridge/slot pci:nvme nvme
mkdir -p pci/vmd/bridge/slot/nvme/nvme0 virtual/nvme-subsystem/nvme-subsys0/nvme0n1/nvme0n1p3; touch pci/vmd/bridge/slot/nvme/nvme0/transport
ln -s "$PWD/pci/vmd/bridge/slot/nvme/nvme0" virtual/nvme-subsystem/nvme-subsys0
device pci/sata pci:ahci ahci; device pci/sata/ata1/0:0 scsi:t-0x00 sd_mod; mkdir -p pci/sata/ata1/0:0/block/sda/sda3
`

func TestADisksDevicesAreAllThatItHangsOn(t *testing.T) {
	dir := t.TempDir()
	cmd := exec.Command("sh", "-ec", sysfs)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for entry, want := range map[string]string{
		"/pci/sata/ata1/0:0/block/sda/sda3":                      "[{disk scsi:t-0x00 sd_mod} {disk pci:ahci ahci}]",
		"/virtual/nvme-subsystem/nvme-subsys0/nvme0n1/nvme0n1p3": "[{disk pci:nvme nvme} {disk pci:vmd vmd}]",
		"/absent": "[]",
	} {
		if got := fmt.Sprint(DevicesOf("disk", dir+entry)); got != want {
			t.Errorf("%s: got %s, want %s", entry, got, want)
		}
	}
}
