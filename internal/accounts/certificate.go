package accounts

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// grantTo returns what both a cert-authority line and a certificate from that
// authority allow; see CERTIFICATES in ssh-keygen(1).
func (p policy) grantTo(cert *ssh.Certificate, c Claim) (Grant, error) {
	if err := p.checkCertificate(cert, c); err != nil {
		return Grant{}, err
	}
	grant := p.grant
	for name, right := range grant.Extensions() {
		_, permitted := cert.Extensions[name]
		*right = *right && permitted
	}
	if command, forced := cert.CriticalOptions["force-command"]; forced {
		if command == "" || grant.Command != "" && grant.Command != command {
			return Grant{}, errors.New("the certificate forces a command that is empty, or differs from the line's")
		}
		grant.Command = command
	}
	// sshd waives the touch only if both say so. The library would take the certificate's word alone.
	_, noTouch := cert.Extensions["no-touch-required"]
	if noTouch && !grant.NoTouch && strings.HasPrefix(cert.Key.Type(), "sk-") {
		return Grant{}, errors.New("the certificate says no-touch-required, and its authority's line does not")
	}
	grant.NoTouch = grant.NoTouch && noTouch
	return grant, nil
}

func (p policy) checkCertificate(cert *ssh.Certificate, c Claim) error {
	if cert.CertType != ssh.UserCert {
		return errors.New("the certificate is a host's, not a user's")
	}
	if !slices.Contains(ssh.SupportedAlgorithms().PublicKeyAuths, cert.Signature.Format) {
		return fmt.Errorf("the certificate is signed with %.30q, which is too weak; sign it again with a newer ssh-keygen", cert.Signature.Format)
	}
	wanted := p.principals
	if wanted == nil {
		wanted = []string{c.User.Name}
	}
	i := slices.IndexFunc(wanted, func(name string) bool { return slices.Contains(cert.ValidPrincipals, name) })
	if i < 0 {
		return fmt.Errorf("the certificate is not for %s", strings.Join(wanted, " or "))
	}
	checker := ssh.CertChecker{SupportedCriticalOptions: []string{"force-command", "source-address"}, Clock: func() time.Time { return c.Time }}
	if err := checker.CheckCert(wanted[i], cert); err != nil {
		return err
	}
	if sources, limited := cert.CriticalOptions["source-address"]; limited && !inSubnets(sources, c.From) {
		return fmt.Errorf("the certificate's source-address does not admit %s", c.From)
	}
	return nil
}

// inSubnets admits nobody if an item of the list is no address or subnet.
func inSubnets(list string, addr netip.Addr) (admitted bool) {
	for item := range strings.SplitSeq(list, ",") {
		source, ok := parseSource(item)
		if !ok || source.negated || source.glob != "" {
			return false
		}
		admitted = admitted || source.subnet.Contains(addr)
	}
	return admitted
}
