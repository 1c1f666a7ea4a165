package power

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

type fakeNIC struct {
	supported, enabled uint32
	forgets            bool
	getErr, setErr     error
}

func (n *fakeNIC) driver(info *wakeInfo) error {
	if info.command == unix.ETHTOOL_GWOL {
		info.supported, info.enabled = n.supported, n.enabled
		return n.getErr
	}
	if !n.forgets && n.setErr == nil {
		n.enabled = info.enabled
	}
	return n.setErr
}

func TestArm(t *testing.T) {
	const link = 1 // WAKE_PHY
	for name, tt := range map[string]struct {
		nic     fakeNIC
		enabled uint32
		err     error
	}{
		"disarmed":           {fakeNIC{supported: wakeMagic}, wakeMagic, nil},
		"other modes stay":   {fakeNIC{supported: wakeMagic | link, enabled: link}, wakeMagic | link, nil},
		"armed is not set":   {fakeNIC{supported: wakeMagic, enabled: wakeMagic, setErr: unix.EIO}, wakeMagic, nil},
		"no magic packets":   {fakeNIC{supported: link}, 0, ErrNoWake},
		"no wake at all":     {fakeNIC{getErr: unix.EOPNOTSUPP}, 0, ErrNoWake},
		"reading is refused": {fakeNIC{getErr: unix.EPERM}, 0, unix.EPERM},
		"setting is refused": {fakeNIC{supported: wakeMagic, setErr: unix.EINVAL}, 0, unix.EINVAL},
		"setting is dropped": {fakeNIC{supported: wakeMagic, forgets: true}, 0, errNotKept},
	} {
		if err := arm(tt.nic.driver); !errors.Is(err, tt.err) || tt.nic.enabled != tt.enabled {
			t.Errorf("%s: got %#x, %v; want %#x, %v", name, tt.nic.enabled, err, tt.enabled, tt.err)
		}
	}
}

func TestArmAsksTheKernel(t *testing.T) {
	link(t, "lan", "10.20.0.1/22")
	for iface, want := range map[string]error{"lan": ErrNoWake, "absent": unix.ENODEV, "a-name-too-long-for-linux": unix.ENODEV} {
		if err := Arm(iface); !errors.Is(err, want) {
			t.Errorf("Arm(%q) = %v, want %v", iface, err, want)
		}
	}
}
