package accounts

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// signed has ssh-keygen sign a key with the authority dir/ca.
func signed(t *testing.T, dir, flags string) Claim {
	shell(t, "cd "+dir+"; ssh-keygen -q -s ca -I id "+flags+" key.pub 2>&1")
	cert, _, _, _, err := ssh.ParseAuthorizedKey([]byte(get(t, dir+"/key-cert.pub")))
	check(t, err)
	return Claim{User: User{Name: "ada", UID: 1500, GID: 1500, Home: "/nonexistent"}, Key: cert, From: netip.MustParseAddr("192.0.2.7"), Time: time.Now()}
}

func newAuthority(t *testing.T) (dir string) {
	dir = scratch(t)
	shell(t, "cd "+dir+"; ssh-keygen -q -t rsa -b 2048 -N '' -f ca; ssh-keygen -q -t ed25519 -N '' -f key")
	return dir
}

func TestCertificates(t *testing.T) {
	dir := newAuthority(t)
	for _, c := range []struct {
		options, flags string
		grant          Grant
		refusal        string
	}{
		{options: "cert-authority", flags: "-n bob,ada", grant: all},
		{options: `cert-authority,principals="x,lab"`, flags: "-n lab", grant: all},
		{options: "cert-authority,no-pty", flags: "-n ada -O clear -O permit-pty -O permit-user-rc -O force-command=id", grant: Grant{Command: "id", UserRC: true}},
		{options: "cert-authority", flags: "-n ada -O source-address=10.0.0.1,192.0.2.0/24", grant: all},
		{options: "cert-authority,no-touch-required", flags: "-n ada", grant: all},
		{options: "pty", flags: "-n ada", refusal: "not listed"},
		{options: "cert-authority", flags: "-n bob", refusal: "not for ada"},
		{options: "cert-authority", flags: "", refusal: "not for ada"},
		{options: `cert-authority,principals="lab"`, flags: "-n ada", refusal: "not for lab"},
		{options: "cert-authority", flags: "-n ada -h", refusal: "a host's"},
		{options: "cert-authority", flags: "-n ada -V -2d:-1d", refusal: "expired"},
		{options: "cert-authority", flags: "-n ada -V +1d:+2d", refusal: "not yet valid"},
		{options: "cert-authority", flags: "-n ada -t ssh-rsa", refusal: "too weak"},
		{options: "cert-authority", flags: "-n ada -O source-address=10.0.0.0/8", refusal: "does not admit"},
		{options: `cert-authority,from="10.*"`, flags: "-n ada", refusal: "does not admit"},
		{options: "cert-authority", flags: "-n ada -O verify-required", refusal: "unsupported critical option"},
		{options: `cert-authority,command="a"`, flags: "-n ada -O force-command=b", refusal: "differs"},
	} {
		t.Run(c.options+" "+c.flags, func(t *testing.T) {
			grant, err := decide(parseAuthorizedKeys([]byte(c.options+" "+get(t, dir+"/ca.pub"))), signed(t, dir, c.flags))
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

func TestAnAlteredCertificateIsRefused(t *testing.T) {
	dir := newAuthority(t)
	claim := signed(t, dir, "-n bob")
	claim.Key.(*ssh.Certificate).ValidPrincipals = []string{"ada"}
	_, err := decide(parseAuthorizedKeys([]byte("cert-authority "+get(t, dir+"/ca.pub"))), claim)
	wantError(t, err, "does not verify")
}

func TestAnAuthorityForEveryone(t *testing.T) {
	dir := newAuthority(t)
	shell(t, "chmod 755 /run")
	ring := Keyring{Homes: dir, Authorities: dir + "/ca.pub"}
	claim := signed(t, dir, "-n ada")
	_, err := ring.Authorize(claim)
	check(t, err)
	_, err = ring.Authorize(Claim{User: claim.User, Key: claim.Key.(*ssh.Certificate).SignatureKey})
	wantError(t, err, "not listed")
	shell(t, "chown 1500 "+dir)
	_, err = ring.Authorize(claim)
	wantError(t, err, "chown root")
	wantError(t, ring.Check(), "chown root")
}
