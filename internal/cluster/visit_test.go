package cluster

import (
	"net/netip"
	"testing"
	"time"

	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

func TestUEFIGetsShimUntilSecureBootIsKnownToBeOff(t *testing.T) {
	f := newFixture(t)
	order := f.order("gpu01", "v1")
	signed := func(want bool, when string) {
		t.Helper()
		if f.Signed("gpu01") != want {
			t.Errorf("%s: signed is not %v", when, want)
		}
	}
	signed(true, "at first")
	f.Observe("gpu01", pxe.Loader, "shimx64.efi")
	signed(true, "after one mishap")
	f.Observe("gpu01", pxe.Loader, "shimx64.efi")
	f.Observe("gpu01", pxe.Kernel, "")
	signed(false, "after two shims that led to no initramfs")
	f.Observe("gpu01", pxe.Loader, "snponly.efi")
	signed(true, "after iPXE did too")
	f.must(f.Enrol(f.from("gpu01", 600), keyOf("gpu01")))
	report := healthy(order)
	report.Unlocked = true
	link, err := f.Connect(keyOf("gpu01"), report)
	f.must(err, link.Report(wire.Report{Stage: wire.Preparing}))
	signed(false, "once the agent has looked")
}

func TestRescueTrustsOneKeyWhileItIsWanted(t *testing.T) {
	f := newFixture(t)
	hear := func(port uint16, key string) (wire.Rescue, error) {
		return f.HearRescue(f.from("gpu01", port), keyOf(key), wire.RescueReport{HostKey: keyOf("host")})
	}
	wanted := func(key string, want bool) {
		t.Helper()
		rescue, err := hear(600, key)
		if got, _ := f.RescueKeys("gpu01"); err != nil || rescue.Image.IsZero() == want || got.Equal(keyOf(key)) != want {
			t.Errorf("%s got %+v, %v", key, rescue, err)
		}
	}
	wanted("early", false)
	f.refused(f.StartRescue("gpu01", ""), "choose one with --image")
	f.must(f.StartRescue("gpu01", "v1"))
	_, err := hear(6000, "user")
	f.refused(err, "only root")
	wanted("first", true)
	f.is("gpu01", Rescued)
	_, err = hear(600, "second")
	f.refused(err, "another system")
	f.now = f.now.Add(wire.Silence)
	wanted("second", true)
	_, err = f.Order(Reimage{Nodes: "all", Image: "v1"})
	f.refused(err, "gpu01 is in rescue")
	f.order("gpu01", "v1")
	wanted("second", false)
	f.refused(f.StartRescue("gpu01", "v1"), "is being reimaged")
}

func TestARescueIsDroppedIfTheDiskBootsFirst(t *testing.T) {
	f := newFixture(t)
	order := f.order("gpu01", "v1")
	f.must(f.Enrol(f.from("gpu01", 600), keyOf("gpu01")))
	link, err := f.Connect(keyOf("gpu01"), healthy(order))
	f.must(err, f.StartRescue("gpu01", ""), link.Report(healthy(order)))
	if wanted, _ := link.Wanted(); !wanted.Rescue {
		t.Error("it is not told to restart")
	}
	f.must(link.Report(wire.Report{Stage: wire.Preparing, Boot: wire.Boot{ID: "next", From: wire.FromDisk}}))
	f.refused(f.EndRescue("gpu01"), "not in rescue")
}

func TestAnAdoptedNodeIsWokenAndConvertedOnlyByItsDisk(t *testing.T) {
	f := newFixture(t)
	agent := f.from("gpu01", 600)
	agent.Adopted = true
	f.refused(f.Enrol(agent, keyOf("gpu01")), "another system")
	_, err := f.Adopt("gpu01", false)
	f.must(err)
	f.refused(f.Enrol(f.from("gpu01", 600), keyOf("init")), "another system")
	f.must(f.Enrol(agent, keyOf("gpu01")))
	link, err := f.Connect(keyOf("gpu01"), wire.Report{})
	wanted, _ := link.Wanted()
	f.must(err, link.Report(wire.Report{Stage: wire.Running, HostKey: keyOf("host"), Revision: wanted.Revision}))
	f.is("gpu01", Ready)
	if wanted, _ = link.Wanted(); wanted.Settings.Hosts[1].Key != nil || f.node("gpu01").SSH().Port() != wire.AdoptedSSHPort {
		t.Error("it is taken for a node whose port 22 is ours")
	}
	link.Close(true)
	if again, err := f.Adopt("gpu01", false); err != nil || again[0].Key == nil {
		t.Errorf("adopting it again cost it its key: %v", err)
	}
	f.now = f.now.Add(time.Minute)
	if n, due := f.step(); !due || n.Name != "gpu01" || n.BootOrder().Number != 0 {
		t.Errorf("woke %+v", n)
	}

	_, err = f.Order(Reimage{Nodes: "all", Image: "v1", NewKey: true, Wipe: true})
	f.refused(err, "runs a system of its own")
	f.is("gpu02", New)
	_, err = f.Order(Reimage{Nodes: "gpu01", Image: "v1", Disk: "S1"})
	f.must(err)
	_, err = f.Cancel("gpu01")
	if n := f.node("gpu01"); err != nil || !n.Adopted || !n.Holds(keyOf("gpu01")) || n.BootOrder().Number != 0 {
		t.Errorf("a cancelled order left %+v, %v", n, err)
	}
	if order, err := f.Apply(f.from("gpu01", 600), wire.Report{}); err != nil || order.Number != 0 {
		t.Errorf("an init that is left over got %+v, %v", order, err)
	}
	_, err = f.Order(Reimage{Nodes: "gpu01", Image: "v1", Disk: "S1"})
	f.must(err, f.Enrol(f.from("gpu01", 600), keyOf("init")))
	f.refused(f.Enrol(agent, keyOf("gpu01")), "another system")
	_, err = f.Adopt("gpu01", true)
	f.refused(err, "nothing to adopt")
}

func TestAStrangerBootsOnlyOnRequestAndOnce(t *testing.T) {
	const mac = "52:54:00:00:09:09"
	f := newFixture(t)
	f.Pool = pxe.Range{First: netip.MustParseAddr("10.20.0.200"), Last: netip.MustParseAddr("10.20.0.201")}
	_, err := f.Inspect([]string{mac}, "v1")
	f.refused(err, "is not listed")
	ip, _ := f.Meet(pxe.Visitor{MAC: mac, Firmware: "UEFI"}, netip.Addr{})
	from, parts := Applicant{From: netip.AddrPortFrom(ip, 600)}, []wire.Part{{Kind: "cpu", Text: "a\x1b[2Jb"}}
	f.refused(f.TakeInventory(from, parts), "no inventory is wanted")
	_, err = f.Inspect([]string{"5254.0000.0909"}, "v1")
	if _, image, due := f.Inspected(ip); !due || image.Name != "v1" {
		t.Errorf("it gets %+v", image)
	}
	f.must(err, f.TakeInventory(from, parts))
	if _, _, due := f.Inspected(ip); due || f.Strangers()[0].Parts[0].Text != "a [2Jb" {
		t.Errorf("due again: %v, with %+v", due, f.Strangers())
	}
}
