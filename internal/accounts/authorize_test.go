package accounts

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

var all = Grant{PTY: true, PortForwarding: true, AgentForwarding: true, X11Forwarding: true, UserRC: true}

func authorize(u User, key ssh.PublicKey) (Grant, error) {
	return Keyring{Homes: filepath.Dir(u.Home)}.Authorize(Claim{User: u, Key: key, Time: time.Now()})
}

func TestOptions(t *testing.T) {
	key, line := newKey(t)
	from := netip.MustParseAddr("192.0.2.7")
	now := time.Date(2030, 6, 1, 12, 0, 0, 0, time.FixedZone("east", 2*3600))
	for _, c := range []struct {
		options string
		grant   Grant
		refusal string
	}{
		{options: "", grant: all},
		{options: "restrict"},
		{options: "pty,restrict"},
		{options: "restrict,PTY,user-rc", grant: Grant{PTY: true, UserRC: true}},
		{options: "no-pty,no-X11-forwarding,no-user-rc", grant: Grant{PortForwarding: true, AgentForwarding: true}},
		{options: `command="echo \"a, b\" \n",restrict`, grant: Grant{Command: `echo "a, b" \n`}},
		{options: `command=""`, refusal: "needs a value"},
		{options: `command=true`, refusal: "needs a value"},
		{options: `command="a",command="b"`, refusal: "twice"},
		{options: `from="192.0.2.7"`, grant: all},
		{options: `from="2001:db8::/32,192.0.2.0/24,!192.0.2.66"`, grant: all},
		{options: `from="192.0.*.?"`, grant: all},
		{options: `from="*,!192.0.2.0/25"`, refusal: "does not admit"},
		{options: `from="!10.0.0.1"`, refusal: "does not admit"},
		{options: `from="*.example.org"`, refusal: "does not admit"},
		{options: `from="192.0.2.7/24"`, refusal: "not an address"},
		{options: `from="*,!192.0.2.0/99"`, refusal: "not an address"},
		{options: `from="*",from="*"`, refusal: "twice"},
		{options: `expiry-time="20300602"`, grant: all},
		{options: `expiry-time="203006011100Z"`, grant: all},
		{options: `expiry-time="203006011100"`, refusal: "expired"},
		{options: `expiry-time="00010101Z"`, refusal: "expired"},
		{options: `expiry-time="20200101000000",expiry-time="20400101"`, refusal: "expired"},
		{options: `expiry-time="2040"`, refusal: "not a time"},
		{options: `permitopen="localhost:80",permitopen="[::1]:*",permitlisten="90",restrict`, grant: Grant{PermitOpen: []string{"localhost:80", "[::1]:*"}, PermitListen: []string{"*:90"}}},
		{options: `permitopen="localhost"`, refusal: "not a host and a port"},
		{options: `permitopen="localhost:99999"`, refusal: "not a host and a port"},
		{options: `no-touch-required,restrict`, grant: Grant{NoTouch: true}},
		{options: `environment="A=b"`, refusal: `option "environment": the cluster cannot enforce`},
		{options: `verify-required`, refusal: "cannot enforce"},
		{options: `tunnel="0"`, refusal: "cannot enforce"},
		{options: `cert-authority`, refusal: "not listed"},
		{options: `principals="ada"`, refusal: "belongs on a cert-authority line"},
		{options: `no-restrict`, refusal: "cannot enforce"},
		{options: `from="10.0.0.1" ` + line + "restrict,pty", grant: Grant{PTY: true}},
	} {
		t.Run(c.options, func(t *testing.T) {
			grant, err := decide(parseAuthorizedKeys([]byte(c.options+" "+line)), Claim{Key: key, From: from, Time: now})
			if c.refusal != "" {
				wantError(t, err, c.refusal)
			} else {
				check(t, err)
			}
			if !reflect.DeepEqual(grant, c.grant) {
				t.Errorf("got %+v, want %+v", grant, c.grant)
			}
		})
	}
}

func TestSampleAuthorizedKeys(t *testing.T) {
	keys := parseAuthorizedKeys([]byte(get(t, "testdata/authorized_keys")))
	var verdicts []string
	for _, k := range keys {
		_, err := decide(keys, Claim{Key: k.key, From: netip.MustParseAddr("192.0.2.66"), Time: time.Now()})
		verdicts = append(verdicts, map[bool]string{true: "in", false: "out"}[err == nil])
	}
	wantText(t, strings.Join(verdicts, " "), "in in in out in out out in")
}

// userWithKeys needs no account: rights go by number.
func userWithKeys(t *testing.T, keys string) User {
	u := User{Name: "ada", UID: 1500, GID: 1500, Home: scratch(t) + "/ada"}
	put(t, keysPath(u), keys)
	shell(t, "chown -R 1500:1500 "+u.Home)
	return u
}

func TestAuthorizeChecksTheFile(t *testing.T) {
	key, line := newKey(t)
	for script, want := range map[string]string{
		"chmod g+w .ssh/authorized_keys":                        "chmod go-w",
		"chmod o+w .ssh":                                        "chmod go-w",
		"chmod g+w .":                                           "chmod go-w",
		"chown 1501 .ssh/authorized_keys":                       "chown ada",
		"chown 1501 .ssh":                                       "chown ada",
		"rm .ssh/*":                                             "no such file",
		"rm .ssh/*; mkfifo .ssh/authorized_keys":                "not a regular file",
		"rm .ssh/*; ln -s /dev/zero .ssh/authorized_keys":       "not a regular file",
		"truncate -s 2M .ssh/authorized_keys":                   "larger than 1 MiB",
		"mkdir -m 777 open; mv .ssh open; ln -s open/.ssh .ssh": "chmod go-w",
	} {
		u := userWithKeys(t, line)
		_, err := authorize(u, key)
		check(t, err)
		shell(t, "cd "+u.Home+"; "+script)
		_, err = authorize(u, key)
		wantError(t, err, want)
	}
}

func TestAuthorizeTellsAnUnknownKey(t *testing.T) {
	_, line := newKey(t)
	other, _ := newKey(t)
	if _, err := authorize(userWithKeys(t, line), other); !errors.Is(err, ErrUnknownKey) {
		t.Errorf("got %v", err)
	}
}

func TestALinkToRootsFileIsNeitherReadNorWritten(t *testing.T) {
	privateAccounts(t)
	key, line := newKey(t)
	_, another := newKey(t)
	homes := scratch(t)
	u, err := Add(t.Context(), "ada", []byte(line), homes, 0)
	check(t, err)
	secret := u.Home + "/roots"
	put(t, secret, line)
	shell(t, "chmod 640 "+secret+"; ln -sf "+secret+" "+keysPath(u))

	if _, err := authorize(u, key); !errors.Is(err, os.ErrPermission) {
		t.Errorf("reading: got %v", err)
	}
	if _, err := Add(t.Context(), "ada", []byte(another), homes, 0); !errors.Is(err, os.ErrPermission) {
		t.Errorf("writing: got %v", err)
	}
	wantText(t, get(t, secret), line)
}

func TestOwnersRightsStayOnTheirThread(t *testing.T) {
	secret := scratch(t) + "/secret"
	check(t, os.WriteFile(secret, nil, 0o600))
	read := func() error { _, err := os.ReadFile(secret); return err }
	for range 100 {
		check(t, asOwner(User{UID: 1500, GID: 1500}, func() error {
			if read() == nil {
				return errors.New("the owner read root's file")
			}
			elsewhere := make(chan error)
			go func() { elsewhere <- read() }()
			return <-elsewhere
		}))
		check(t, read())
	}
}
