package rig

import "testing"

func TestKVMNeedsBothTheFlagAndTheDevice(t *testing.T) {
	for _, c := range []struct {
		cpuinfo string
		device  bool
		want    string
	}{
		{"flags\t\t: fpu vmx sse\n", true, "kvm"},
		{"flags\t\t: fpu svm\n", true, "kvm"},
		{"flags\t\t: fpu vmx sse\n", false, "tcg"},
		{"flags\t\t: fpu svm_lock hypervisor\n", true, "tcg"},
	} {
		if got := chooseAccelerator(c.cpuinfo, c.device)[1]; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
