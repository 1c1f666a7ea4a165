package nfs

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

var node1, node2 = netip.MustParseAddr("10.20.0.11"), netip.MustParseAddr("10.20.0.12")

// How exportfs 2.6.2 lists our two sets of options.
const (
	listedSubtree = "(sync,wdelay,hide,sec=sys,rw,root_squash,no_all_squash)\n"
	listedOwnFS   = "(sync,wdelay,hide,no_subtree_check,mountpoint,sec=sys,rw,root_squash,no_all_squash)\n"
)

func exportfsListing(t *testing.T, listing string) (calls func() string) {
	t.Setenv("LISTING", listing)
	return standIn(t, "exportfs", `[ "$1" != -s ] || printf %s "$LISTING"`)
}

// entries returns the file without its heading, and with root left out.
func entries(t *testing.T, file, root string) string {
	_, lines, _ := strings.Cut(read(t, file), "\n")
	return strings.ReplaceAll(lines, root, "")
}

func TestExport(t *testing.T) {
	root := tree(t, `a b#"\é`, "bound", "disk", "alias -> disk")
	mountAt(t, "none", root+"/disk", 0)
	mountAt(t, root+"/bound", root+"/bound", unix.MS_BIND)
	var listing strings.Builder
	for _, node := range []string{"10.20.0.11", "10.20.0.12"} {
		listing.WriteString(root + `/a\040b#"\134é  ` + node + listedSubtree)
		listing.WriteString(root + "/bound  " + node + listedSubtree + root + "/disk  " + node + listedOwnFS)
	}
	calls := exportfsListing(t, listing.String())

	file := root + "/exports.d/bastion.exports"
	shares := []Share{{Path: root + "/disk"}, {Path: root + "/alias"}, {Path: root + "/bound/"}, {Path: root + `/a b#"\é`}}
	must(t, Export(t.Context(), file, shares, []netip.Addr{node2, node1, node2}))

	const want = `/a\040b\043\042\134\303\251 10.20.0.11(rw,sync,secure,root_squash,subtree_check)
/bound 10.20.0.11(rw,sync,secure,root_squash,subtree_check)
/disk 10.20.0.11(rw,sync,secure,root_squash,no_subtree_check,mountpoint)
`
	if got, want := entries(t, file, root), want+strings.ReplaceAll(want, ".11", ".12"); got != want {
		t.Errorf("got exports\n%swant\n%s", got, want)
	}
	if got := calls(); got != "-ra\n-s\n" {
		t.Errorf("exportfs was called with %q", got)
	}
}

func TestNoClientsMeansNoExport(t *testing.T) {
	root := tree(t, "data")
	exportfsListing(t, "")
	must(t, Export(t.Context(), root+"/exports", []Share{{Path: root + "/data"}}, nil))
	if got := entries(t, root+"/exports", root); got != "" {
		t.Errorf("exported %q", got)
	}
}

func TestExportReadsBack(t *testing.T) {
	root := tree(t, "data")
	for name, tt := range map[string]struct{ listed, want string }{
		"ours":         {"10.20.0.11" + listedSubtree, ""},
		"other client": {"10.20.0.111" + listedSubtree, "did not export"},
		"unchecked":    {"10.20.0.11" + listedOwnFS, "remove its other entry"},
		"read-only":    {"10.20.0.11(sync,ro,root_squash)", "remove its other entry"},
		"any port":     {"10.20.0.11(sync,rw,insecure,root_squash)", "remove its other entry"},
		"root":         {"10.20.0.11(sync,rw,no_root_squash)", "remove its other entry"},
	} {
		t.Run(name, func(t *testing.T) {
			exportfsListing(t, root+"/data  "+tt.listed)
			wantError(t, Export(t.Context(), root+"/exports", []Share{{Path: root + "/data"}}, []netip.Addr{node1}), tt.want)
		})
	}
}

func TestBadExportChangesNothing(t *testing.T) {
	root := tree(t, "data")
	calls := exportfsListing(t, "")
	file := root + "/exports"
	must(t, os.WriteFile(file, []byte("old"), 0o644))
	wantError(t, Export(t.Context(), file, []Share{{Path: root + "/gone"}}, []netip.Addr{node1}), "create or mount it")
	wantError(t, Export(t.Context(), file, []Share{{Path: root + "/data"}}, []netip.Addr{{}}), "not a node's IPv4 address")
	if read(t, file) != "old" || calls() != "" {
		t.Errorf("the file holds %q, and exportfs was called with %q", read(t, file), calls())
	}
}

func TestExportExplainsExportfs(t *testing.T) {
	file := t.TempDir() + "/exports"
	standIn(t, "exportfs", "echo 'exportfs: /srv does not support NFS export' >&2; exit 1")
	wantError(t, Export(t.Context(), file, nil, nil), "does not support NFS export")
	t.Setenv("PATH", "")
	wantError(t, Export(t.Context(), file, nil, nil), "apt install nfs-kernel-server")
}

func TestUnexport(t *testing.T) {
	file := t.TempDir() + "/exports"
	must(t, os.WriteFile(file, nil, 0o644))
	calls := exportfsListing(t, "")
	must(t, Unexport(t.Context(), file))
	if _, err := os.Stat(file); !os.IsNotExist(err) || calls() != "-ra\n" {
		t.Errorf("stat gives %v, and exportfs was called with %q", err, calls())
	}
	must(t, Unexport(t.Context(), file))
	t.Setenv("PATH", "") // a host that never had an NFS server
	must(t, Unexport(t.Context(), file))
}

func TestAnyPathStaysOneWord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := string(rapid.SliceOf(rapid.Byte()).Draw(t, "path"))
		if word := escape(path); strings.ContainsAny(word, " \t\r\n\"#") || unescape(word) != path {
			t.Fatalf("%q became %q", path, word)
		}
	})
}
