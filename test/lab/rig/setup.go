package rig

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// SetUp does the README's quick start, short of the reimage. VM nodes get the
// image "debian", and light nodes, which never boot theirs, the image "tiny".
func (s Script) SetUp() {
	s.Helper()
	s.Do(s.Admin, "bastionctl init --lan eth1 --address "+BastionLAN+"/22")
	if s.BastionVM {
		s.Do(s.Admin, "bastionctl install", "ssh -t -p 2222")
		s.Do(s.Outside, "ssh -p 2222 ops@bastion sudo bastionctl confirm")
	} else {
		s.Must(s.Serve(s.Ctx))
	}
	if s.VMs > 0 {
		s.Must(s.ShareImage("debian", nil))
		s.Do(s.Admin, "bastionctl image import /mnt/debian.tar --name debian")
	}
	if s.Light > 0 {
		s.Do(s.Admin, "bastionctl image import /mnt/tiny.tar --name tiny")
	}
	for _, n := range s.Nodes {
		s.Do(s.Admin, fmt.Sprintf("bastionctl node add %s --mac %s", n.Name, n.MAC))
	}
	s.Do(s.Admin, "bastionctl user add demo --key demo.pub")
	if s.BastionVM && s.Light > 0 {
		// Light nodes cannot mount the VM's NFS, so they share homes of their own.
		s.Must(s.switches.sh("install -d -m 700 -o %s %q", strings.TrimSpace(s.Quiet().Do(s.Admin, "id -u demo")), s.path("homes", "demo")))
	}
}

// BringUp is SetUp and the first reimage of every node.
func (s Script) BringUp() {
	s.Helper()
	s.SetUp()
	if s.VMs > 0 {
		s.Do(s.Admin, fmt.Sprintf("bastionctl reimage gpu[01-%02d] --image debian --yes", s.VMs))
	}
	if s.Light > 0 {
		s.Do(s.Admin, fmt.Sprintf("bastionctl reimage gpu[%02d-%02d] --image tiny --yes", s.VMs+1, len(s.Nodes)))
	}
}

// WriteHandles writes the two files by which people use a lab: bastionctl and ssh_config.
func (l *Lab) WriteHandles() error {
	var shell []string
	for _, word := range l.Admin.argv {
		shell = append(shell, quote(word))
	}
	variables := fmt.Sprintf("\nexport %s\nshare=%s\nshell=(%s)\n", environment[0], quote(l.Share("")), strings.Join(shell, " "))
	cli := strings.Replace(script("bastionctl"), "\n", variables, 1)
	// The name resolves only inside the lab, so a stale file leads nowhere.
	sshConfig := fmt.Sprintf(`Host bastion
	User demo
	ProxyCommand nsenter --target %d --net --mount nc -N bastion %%p
	IdentityFile %q
	IdentitiesOnly yes
	UserKnownHostsFile %q
`, l.outside.pid, l.cache.path("bastion/root/.ssh/id_ed25519"), l.cache.path("bastion/root/.ssh/known_hosts"))
	return errors.Join(os.WriteFile(l.path("bastionctl"), []byte(cli), 0o700), os.WriteFile(l.path("ssh_config"), []byte(sshConfig), 0o600))
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
