package accounts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// oldAccounts makes accounts with homes outside the share, and a key each.
func oldAccounts(t *testing.T, names ...string) (dir string) {
	privateAccounts(t)
	dir = scratch(t)
	for _, name := range names {
		_, line := newKey(t)
		put(t, dir+"/"+name+"/.ssh/authorized_keys", line)
		shell(t, fmt.Sprintf("useradd -s /bin/sh -d %s/%s %[2]s; chown -R %[2]s: %[1]s/%[2]s", dir, name))
	}
	return dir
}

func TestImport(t *testing.T) {
	old := oldAccounts(t, "ada", "boss", "gone", "keyless", "locked")
	shell(t, "cd "+old+`; usermod -aG sudo boss; usermod -e 2001-01-01 gone; usermod -s /bin/false locked
		sed -i 's/^/tunnel="0" /' keyless/.ssh/authorized_keys`)
	ring := Keyring{Homes: scratch(t)}
	candidates, err := ring.Survey(t.Context(), nil)
	check(t, err)
	var verdicts []string
	for _, c := range candidates {
		verdicts = append(verdicts, fmt.Sprintf("%s %t %d %d %.16s", c.Name, c.Admin, c.Keys, len(c.Warnings), c.Skipped))
	}
	wantText(t, strings.Join(verdicts, "|"), "ada false 1 0 |boss true 1 0 |gone false 1 0 the account has |keyless false 0 1 it has no key th|locked false 1 0 it has no shell ")
	for name, want := range map[string]string{"root": "system account", "nobody-here": "no account"} {
		_, err = ring.Survey(t.Context(), []string{"ada", name})
		wantError(t, err, want)
	}

	shell(t, "install -d -o ada -m 700 "+ring.Homes+"/ada")
	check(t, Import(t.Context(), []User{candidates[0].User, candidates[1].User, candidates[2].User}, ring.Homes))
	d, err := Load(t.Context())
	check(t, err)
	wantText(t, fmt.Sprint(Names(d.Roster().Users), Names(d.With(Expired)), d.Users[0] == candidates[0].User), "[ada boss] [gone] true")

	_, err = Add(t.Context(), "ada", []byte("restrict "+get(t, keysPath(d.Users[0]))), ring.Homes, 0)
	wantError(t, err, "already listed with other options")

	// Each replaces their keys, on a node.
	key, line := newKey(t)
	for _, u := range d.Users[:2] {
		oldKey := ownKeys(u).keys[0].key
		try := func(key ssh.PublicKey) error {
			_, err := ring.Authorize(Claim{User: u, Key: key, Time: time.Now()})
			return err
		}
		check(t, try(oldKey))
		put(t, keysPath(u.at(ring.Homes)), line)
		if u.Admin {
			check(t, try(oldKey))
			wantError(t, try(key), "an admin's key does not count")
		} else {
			check(t, try(key))
			wantError(t, try(oldKey), "not listed")
			shell(t, "rm "+keysPath(u.at(ring.Homes)))
			wantError(t, try(oldKey), "no such file")
		}
	}
}

func TestAKeyThatCannotWorkIsExplained(t *testing.T) {
	privateAccounts(t)
	ring := Keyring{Homes: scratch(t)}
	u, err := Add(t.Context(), "ada", []byte(get(t, "testdata/authorized_keys")), ring.Homes, 0)
	check(t, err)
	if c := ring.Inspect(u); c.Keys != 7 || len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], `line 6: option "environment"`) {
		t.Errorf("got %+v", c)
	}
}

func TestDisable(t *testing.T) {
	oldAccounts(t, "ada", "bob", "boss")
	shell(t, "groupadd cluster; gpasswd -M ada,bob,boss cluster; usermod -aG sudo boss")
	active := func() string {
		d, err := Load(t.Context())
		check(t, err)
		return fmt.Sprint(len(d.Users), Names(d.Roster().Users))
	}
	wantError(t, SetDisabled(t.Context(), []string{"ada", "boss"}, true), "is an admin")
	wantError(t, SetDisabled(t.Context(), []string{"ada", "eve"}, true), "not a user")
	wantText(t, active(), "3 [ada bob boss]")
	check(t, SetDisabled(t.Context(), []string{"ada", "bob"}, true))
	wantText(t, active(), "3 [boss]")
	_, line := newKey(t)
	_, err := Add(t.Context(), "ada", []byte(line), scratch(t), 0)
	wantError(t, err, "user enable ada")
	check(t, SetDisabled(t.Context(), []string{"ada"}, false))
	wantText(t, active(), "3 [ada boss]")
}

func TestAUIDIsNeverReused(t *testing.T) {
	privateAccounts(t)
	homes := scratch(t)
	_, line := newKey(t)
	add := func(name string, lastUID int) int {
		u, err := Add(t.Context(), name, []byte(line), homes, lastUID)
		check(t, err)
		shell(t, "userdel "+name)
		return u.UID
	}
	wantText(t, fmt.Sprint(add("ada", 0), add("bob", 0), add("eve", 1500)), "1000 1001 1501")
	shell(t, "useradd -u 1001 mallory")
	_, err := Add(t.Context(), "mallory", []byte(line), homes, 0)
	wantError(t, err, "owns "+homes+"/bob")
}
