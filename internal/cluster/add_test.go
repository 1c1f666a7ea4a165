package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"bastionctl/internal/nodefile"
)

func (f *fixture) add(name, mac, ip string) (Status, error) {
	added, err := f.AddNodes([]Entry{{Name: name, MACs: strings.Fields(mac), IP: ip}}, nil, false)
	if err != nil {
		return Status{}, err
	}
	return added[0].Status, nil
}

func (f *fixture) importText(text string, dryRun bool) (effects []string, err error) {
	listing, err := nodefile.Read(nodefile.File{Name: "f", Data: []byte(text)})
	f.must(err)
	var entries []Entry
	for _, e := range listing.Entries {
		entries = append(entries, Entry(e))
	}
	added, err := f.AddNodes(entries, listing.Others, dryRun)
	for _, a := range added {
		effects = append(effects, fmt.Sprint(a.Name, " ", a.IP, " ", a.Effect))
	}
	return effects, err
}

func TestEveryBadRowIsNamedAndNothingIsAdded(t *testing.T) {
	f := newFixture(t)
	_, removeErr := f.RemoveNodes("all")
	text, readErr := os.ReadFile("../nodefile/testdata/must-refuse.csv")
	f.must(removeErr, readErr)
	_, err := f.importText(string(text), false)
	causes := []string{"gpu01 (f:2) has the MAC", "made it a number", "002590123456", "letter O", "gpu01 (f:2) has the address", "bastion's own", "outside",
		"one network card", "InfiniBand", "gpu01 (f:2) has that name", "not a host name", `"TBD" is not a MAC`, "leading zero"}
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(causes) || len(f.Nodes()) != 0 {
		t.Fatalf("got %d nodes and\n%v", len(f.Nodes()), err)
	}
	for i, cause := range causes {
		if !strings.HasPrefix(lines[i], fmt.Sprintf("f:%d: ", i+3)) || !strings.Contains(lines[i], cause) {
			t.Errorf("got %q, want %q", lines[i], cause)
		}
	}
}

func TestASecondImportChangesNothing(t *testing.T) {
	f := newFixture(t)
	const text = "name,mac,ip,tags\ngpu01,52:54:00:00:00:01 52:54:00:00:01:01,,\ngpu03,52:54:00:00:00:03,,a100\ngpu04,52:54:00:00:00:04,10.20.0.13,"
	const changes = "[gpu01 10.20.0.11 extended gpu03 10.20.0.14 added gpu04 10.20.0.13 added]"
	for i, want := range []string{changes, changes, strings.NewReplacer("extended", "unchanged", "added", "unchanged").Replace(changes)} {
		if effects, err := f.importText(text, i == 0); fmt.Sprint(effects) != want {
			t.Errorf("import %d: got %q, %v", i, effects, err)
		}
	}
	if n, _ := f.ByMAC("52:54:00:00:01:01"); n.Name != "gpu01" {
		t.Errorf("the second card is %q's", n.Name)
	}
	_, err := f.importText("name,mac,tags\ngpu05,52:54:00:00:00:05,gpu06\ngpu06,52:54:00:00:00:06,\ngpu07,52:54:00:00:00:07,gpu05", false)
	f.refused(err, "f:3: gpu06 is a tag")
	f.refused(err, "f:4: gpu05 is a node")
}

func TestANodeGetsNoAddressThatTheFileShowsInUse(t *testing.T) {
	effects, err := newFixture(t).importText("dhcp-host=printer,10.20.0.13\ndhcp-host=52:54:00:00:00:03,gpu03", false)
	if fmt.Sprint(effects) != "[gpu03 10.20.0.14 added]" {
		t.Errorf("got %q, %v", effects, err)
	}
}

func TestAFullNetworkAddsNobody(t *testing.T) {
	f := newFixture(t)
	text := "name,mac\n"
	for i := range 252 {
		text += fmt.Sprintf("n%d,52:54:00:00:01:%02x\n", i, i)
	}
	_, err := f.importText(text, false)
	f.refused(err, "no free address for n251")
	_, err = f.importText(strings.Split(text, "n251")[0], false)
	f.must(err)
}

func TestAReplacedBoardKeepsTheNodeAndTheOldOneIsAnother(t *testing.T) {
	f := newFixture(t)
	link, _ := f.install("gpu01")
	old := f.node("gpu01")
	_, err := f.Replace("gpu01", []string{"52:54:00:00:00:09"})
	f.refused(err, "is running")
	link.Close(true)
	_, err = f.Replace("gpu01", []string{"52:54:00:00:00:02"})
	f.refused(err, "the node gpu02 has the MAC")
	replaced, replaceErr := f.Replace("gpu01", []string{"5254.0000.0009"})
	repaired, addErr := f.add("spare", old.MACs[0], "")
	if f.must(replaceErr, addErr); replaced.IP != old.IP || replaced.ID != old.ID || !replaced.Holds(old.Key) || repaired.ID == old.ID || repaired.IP == (netip.Addr{}) {
		t.Errorf("after %+v came %+v and %+v", old, replaced, repaired)
	}
}
