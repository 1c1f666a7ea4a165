package kmod

import (
	"slices"
	"testing"
	"testing/fstest"
)

func read(t *testing.T, deps, aliases string) Index {
	index, err := ReadIndex(fstest.MapFS{
		"m/modules.dep": {Data: []byte(deps)}, "m/modules.alias": {Data: []byte(aliases)}, "m/modules.builtin": {Data: []byte("kernel/loop.ko\n")},
	}, "m")
	if err != nil {
		t.Fatal(err)
	}
	return index
}

const (
	deps    = "kernel/nvme.ko.xz: kernel/nvme-core.ko.xz kernel/t10-pi.ko.xz\nkernel/nvme-core.ko.xz: kernel/t10-pi.ko.xz\nkernel/t10-pi.ko.xz:\n"
	aliases = "# from depmod\nalias pci:v*d*sv*sd*bc01sc08i02* nvme\nalias pci:v00008086* absent\n"
)

func TestADeviceGetsItsDriverAfterWhatThatNeeds(t *testing.T) {
	index := read(t, deps, aliases)
	drivers := index.DriversFor("pci:v00008086d00000A54sv00008086sd00004802bc01sc08i02")
	if got, want := index.LoadOrder(append(drivers, "loop", "absent")...), []string{"t10_pi", "nvme_core", "nvme"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, builtin := index["loop"]; !builtin {
		t.Error("a built-in module counts as missing")
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(deps, aliases)
	f.Add("a.ko: b.ko\nb.ko: a.ko\n:", "alias [ a")
	f.Fuzz(func(t *testing.T, deps, aliases string) {
		index := read(t, deps, aliases)
		order := index.LoadOrder(append(index.DriversFor("pci:v1"), "a", "nvme")...)
		if len(slices.Compact(slices.Sorted(slices.Values(order)))) != len(order) {
			t.Errorf("%v loads a module twice", order)
		}
	})
}
