package gpu

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func card(used, utilization, mig string) string {
	return fmt.Sprintf("0, GPU-1, NVIDIA L4, 00000000:01:00.0, 550.54, 23034, %s, %s, 40, 16.2, [N/A], %s, 0\n", used, utilization, mig)
}

func fakeTool(t *testing.T, script string) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/nvidia-smi", []byte("#!/bin/sh\n"+script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":/usr/bin:/bin")
}

func TestUnknownIsNeverFree(t *testing.T) {
	free := card("3", "0", "[N/A]")
	for _, c := range []struct{ out, status, want string }{
		{free + card("0", "0", "Disabled"), "0", "{2 2 0} <nil>"},
		{free + card("900", "0", "Disabled") + card("3", "60", "Disabled"), "0", "{3 1 1} <nil>"},
		{card("[Insufficient Permissions]", "0", "[N/A]") + card("1", "[Not Supported]", "[N/A]") + card("1", "0", "Enabled"), "0", "{3 0 1} <nil>"},
		{free + "Unable to determine the device handle for GPU1: Unknown Error", "255", "{0 0 0} nvidia-smi says: Unable to"},
		{free, "15", "{0 0 0} nvidia-smi failed"},
	} {
		fakeTool(t, "echo '"+c.out+"'; exit "+c.status)
		if got := fmt.Sprint(probe(t.Context())); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q: got %s, want %s", c.out, got, c.want)
		}
	}
}

func TestAHungToolHangsNothing(t *testing.T) {
	fakeTool(t, "exec sleep 30")
	if count, err := Watch(t.Context()).Latest(); count.Free != 0 || err == nil {
		t.Errorf("at first: %v, %v", count, err)
	}
	old := reading{count: Count{4, 4, 0}, time: time.Now()}
	if count, err := old.at(old.time.Add(time.Minute)); count != (Count{Total: 4}) || err == nil {
		t.Errorf("later: %v, %v", count, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(card("3", "0", "[N/A]"))
	f.Fuzz(func(t *testing.T, out string) {
		if count, err := parse(out); count.Free > count.Total || err != nil && count.Free > 0 {
			t.Errorf("got %v, %v", count, err)
		}
	})
}
