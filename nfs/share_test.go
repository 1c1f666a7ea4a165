package nfs

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestHolds(t *testing.T) {
	root := tree(t, "data/a", "data2", "bound", "alias -> data", "data/out -> ../data2",
		"dangling -> /data/new", "deep -> data/a", "loop -> loop")
	mountAt(t, root+"/data", root+"/bound", unix.MS_BIND)
	for _, tt := range []struct {
		share, dir string
		want       bool
	}{
		{"data", "data", true},
		{"data/", "data/not/yet", true},
		{"data", "alias/not/yet", true},
		{"alias", "data/a", true},
		{"data", "dangling/x", true},
		{"data", "deep/../b", true},
		{"data", "bound/a", true},
		{"new", "new/x", true},
		{"data", "data2", false},
		{"data", "data/out/x", false},
		{"data", "data/../data2", false},
		{"data/a", "data", false},
		{"data", "loop", false},
	} {
		if got := (Share{Path: root + "/" + tt.share}).Holds(root + "/" + tt.dir); got != tt.want {
			t.Errorf("%s holds %s: got %v, want %v", tt.share, tt.dir, got, tt.want)
		}
	}
}

func TestCheckKeepsAdminsOutOfShares(t *testing.T) {
	root := tree(t, "home/ann/data", "srv/data", "srv/keys", "alias -> home",
		"home/moved -> /srv/data/moved", "home/hop -> /srv/data/hop", "srv/data/hop -> /home/ann",
		"home/bob/.ssh -> /srv/data/ssh", "home/cy/.ssh/authorized_keys -> /srv/keys/cy")
	for _, tt := range []struct{ share, admin, want string }{
		{"srv/data", "ann", ""},
		{"home/anne", "ann", ""},
		{"home", "ann", "usermod --move-home"},
		{"home/ann", "ann", "holds the home of the admin ann"},
		{"alias", "ann", "holds the home"},
		{"srv/data", "moved", "holds the home"},
		{"srv/data", "hop", "holds the home"},
		{"home/ann/data", "ann", "lies in the home"},
		{"srv/data", "bob", "SSH keys"},
		{"srv/keys", "cy", "SSH keys"},
	} {
		t.Run(tt.share+" "+tt.admin, func(t *testing.T) {
			homes := []Home{{"service", "/"}, {tt.admin, root + "/home/" + tt.admin}}
			wantError(t, Check([]Share{{Path: "/srv/other"}, {Path: root + "/" + tt.share}}, homes), tt.want)
		})
	}
}

func TestCheckKeepsTheSystemOutOfShares(t *testing.T) {
	for path, want := range map[string]string{
		"/":                       "overlaps /etc",
		"/etc/ssh":                "overlaps /etc",
		"/srv/../root":            "overlaps /root",
		"/usr/local":              "overlaps /usr",
		"/var":                    "overlaps /var/lib/bastion",
		"/var/lib/bastion/images": "overlaps /var/lib/bastion",
		"/tmp":                    "overlaps /tmp",
		"srv":                     "not an absolute path",
		"":                        "not an absolute path",
		"/var/lib/datasets":       "",
		"/etcetera":               "",
	} {
		t.Run(path, func(t *testing.T) { wantError(t, Check([]Share{{Path: path}}, nil), want) })
	}
}
