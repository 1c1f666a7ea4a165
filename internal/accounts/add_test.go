package accounts

import (
	"fmt"
	"os"
	"reflect"
	"testing"
)

func TestAddCreatesAnAccount(t *testing.T) {
	privateAccounts(t)
	shell(t, "cd /etc/skel; umask 077; mkdir .config; echo hello >.config/rc; ln -s .config/rc .rc")
	homes := scratch(t) + "/srv/home"
	_, first := newKey(t)
	key, second := newKey(t)
	var u User
	for _, file := range []string{first, first, second + first + second} {
		var err error
		u, err = Add(t.Context(), "ada", []byte(file), homes, 0)
		check(t, err)
	}
	d, err := Load(t.Context())
	check(t, err)
	if loaded, ok := d.User("ada"); !ok || loaded != u || u.Home != homes+"/ada" || u.Shell != noLogin || u.Admin {
		t.Errorf("added %+v, loaded %+v", u, loaded)
	}
	wantText(t, get(t, keysPath(u)), first+second)
	wantText(t, shell(t, "cd "+homes+"; find . -mindepth 1 -printf '%p %u:%g %m\n' | LC_ALL=C sort; cat ada/.rc"), `./ada ada:ada 700
./ada/.config ada:ada 700
./ada/.config/rc ada:ada 600
./ada/.rc ada:ada 777
./ada/.ssh ada:ada 700
./ada/.ssh/authorized_keys ada:ada 600
hello
`)
	_, err = authorize(u, key)
	check(t, err)
	_, err = Add(t.Context(), "ada", []byte("restrict "+first), homes, 0)
	wantError(t, err, "already listed with other options")
}

func TestAddKeepsAnAdminsKeysOutsideTheShare(t *testing.T) {
	privateAccounts(t)
	homes, own := scratch(t), scratch(t)+"/boss"
	shell(t, "useradd -m -d "+own+" -u 4242 -G sudo -s /bin/sh boss")
	_, line := newKey(t)
	put(t, own+"/.ssh/authorized_keys", "# no newline")
	shell(t, "chown -R boss "+own)
	u, err := Add(t.Context(), "boss", []byte(line), homes, 0)
	check(t, err)
	if u.UID != 4242 || u.Home != own || u.Shell != "/bin/sh" || !u.Admin {
		t.Errorf("got %+v", u)
	}
	wantText(t, get(t, own+"/.ssh/authorized_keys"), "# no newline\n"+line)
	wantText(t, shell(t, "id -nG boss; cd "+homes+"; find . -mindepth 1 -printf '%p %u'"), "boss sudo cluster\n./boss boss")
}

func TestAddRefusesAndChangesNothing(t *testing.T) {
	privateAccounts(t)
	homes := scratch(t)
	shell(t, "useradd -r daemon; mkdir "+homes+"/left")
	_, line := newKey(t)
	state := func() string { return shell(t, "cat /etc/passwd /etc/group; find "+homes) }
	before := state()
	for _, c := range []struct{ name, keys, want string }{
		{"root", line, "system account"},
		{"daemon", line, "system account"},
		{"0", line, `stands for the account "root"`},
		{"admin", line, "special rights"},
		{"video", line, "useradd failed"},
		{"left", line, "move it away"},
		{"ada+gpu", line, "cannot be a user name"},
		{"../ada", line, "cannot be a user name"},
		{"-r", line, "cannot be a user name"},
		{"Ada", line, "cannot be a user name"},
		{"ada", "hello", "not a whole public key"},
	} {
		_, err := Add(t.Context(), c.name, []byte(c.keys), homes, 0)
		wantError(t, err, c.want)
		wantText(t, state(), before)
	}
}

func TestAddUndoesANewAccount(t *testing.T) {
	privateAccounts(t)
	check(t, EnsureGroup(t.Context()))
	put(t, "/etc/skel/.ssh", "a file where a folder must go")
	homes := scratch(t)
	state := func() string { return shell(t, "cat /etc/passwd /etc/shadow /etc/group; find "+homes) }
	before := state()
	_, line := newKey(t)
	_, err := Add(t.Context(), "ada", []byte(line), homes, 0)
	wantError(t, err, "saving the keys of ada")
	wantText(t, state(), before)
}

func TestEnsureHomeLeavesWhatExists(t *testing.T) {
	homes, u := scratch(t), User{Name: "ada", UID: 1500, GID: 1500}
	check(t, EnsureHome(u, homes))
	put(t, homes+"/ada/work", "kept")
	check(t, EnsureHome(u, homes))
	wantText(t, get(t, homes+"/ada/work"), "kept")
	check(t, os.Chown(homes+"/ada", 1501, 1501))
	wantError(t, EnsureHome(u, homes), "not a folder that uid 1500 owns")
}

func TestEnsureService(t *testing.T) {
	privateAccounts(t)
	u, err := EnsureService(t.Context(), "proxy")
	check(t, err)
	again, err := EnsureService(t.Context(), "proxy")
	if err != nil || again != u || u.UID == 0 || !isSystem(u.UID) || u.Shell != noLogin {
		t.Errorf("got %+v, then %+v, %v", u, again, err)
	}
	_, err = EnsureService(t.Context(), "root")
	wantError(t, err, "not a service's")
}

func TestLoad(t *testing.T) {
	privateAccounts(t)
	d, err := Load(t.Context())
	if err != nil || d.Users != nil || len(d.Admins) != 1 {
		t.Fatalf("before there is a cluster: %+v, %v", d, err)
	}
	put(t, "/etc/passwd", `root:x:0:0::/root:/bin/sh
zoe:x:1003:2000::/z:/bin/zsh
ada:x:1001:100:Ada L:/a:/usr/sbin/nologin
boss:x:1002:27::/b:/bin/sh
guest:x:1004:100::/g:/bin/sh
`)
	put(t, "/etc/group", `root:x:0:
sudo:x:27:zoe
video:x:44:ada
users:x:100:guest
cluster:x:2000:root,ada,gone
lab:x:2001:zoe,guest,ada
other:x:2002:guest
`)
	d, err = Load(t.Context())
	check(t, err)
	ada := User{"ada", 1001, 100, "Ada L", "/a", noLogin, false}
	zoe := User{"zoe", 1003, 2000, "", "/z", "/bin/zsh", true}
	want := Directory{
		Users:  []User{ada, zoe},
		Groups: []UnixGroup{{"cluster", 2000, []string{"ada"}}, {"lab", 2001, []string{"ada", "zoe"}}, {"users", 100, nil}},
		Admins: []User{{"boss", 1002, 27, "", "/b", "/bin/sh", true}, {"root", 0, 0, "", "/root", "/bin/sh", true}, zoe},
		barred: map[string]Standing{},
	}
	want.Others = []User{want.Admins[0], {"guest", 1004, 100, "", "/g", "/bin/sh", false}, want.Admins[1]}
	if !reflect.DeepEqual(d, want) {
		t.Errorf("got  %+v\nwant %+v", d, want)
	}
	wantText(t, fmt.Sprint(d.Roster().Users), "[{ada 1001 100 Ada L /home/ada /bin/bash false} {zoe 1003 2000  /home/zoe /bin/zsh true}]")
	if d.Users[0] != ada {
		t.Error("Roster changed the directory")
	}
}
