package light

import "testing"

func TestABadConfigChangesNothing(t *testing.T) {
	s := newLab(t)
	const fingerprint = "nft list ruleset; ip -4 address; find /etc /var/lib /srv -newer /mnt/tiny.tar ! -path '/etc/bastion*' ! -path /etc"
	before := s.Do(s.Admin, fingerprint)
	for flags, want := range map[string]string{
		"--lan eth7 --address 10.20.0.1/24":            "this machine has eth",
		"--lan eth0 --address 10.20.0.1/24":            "has the default route",
		"--lan eth1 --address 10.20.0.1":               "network's length",
		"--lan eth1 --address 10.20.0.0/24":            "10.20.0.0",
		"--lan eth1 --address 198.51.100.9/24":         "overlaps",
		"--lan eth1 --wan eth1 --address 10.20.0.1/24": "eth1",
	} {
		s.Exits(1, s.Admin, "bastionctl init "+flags, want)
	}
	s.Exits(1, s.Admin, "bastionctl serve", "bastionctl init")
	s.Do(s.Admin, "bastionctl init --lan eth1 --address 10.20.0.1/24 && bastionctl init --lan eth1 --address 10.20.0.1/24")
	s.Exits(1, s.Admin, "bastionctl init --lan eth1 --address 10.30.0.1/24", "says something else")
	s.Exits(1, s.Admin, "bastionctl install", "does not run systemd")
	s.Do(s.Admin, "sed -i 's/^address/addresss/' /etc/bastion/bastion.toml")
	s.Exits(1, s.Admin, "bastionctl serve", "bastion.toml:", `"network.address"`)
	s.Check(s.Do(s.Admin, fingerprint) == before, "the machine to be as it was")
}

func TestABadImageChangesNothing(t *testing.T) {
	s := newCluster(t)
	const fingerprint = "bastionctl image list; find /var/lib/bastion/images | sort"
	before := s.Do(s.Admin, fingerprint)
	s.Do(s.Admin, "mkdir root; tar -C root -xf /mnt/tiny.tar; head -c 30M /dev/urandom >root/big")
	s.Exits(1, s.Admin, "bastionctl image import root --name tiny", "already named tiny")
	s.Exits(1, s.Admin, "bastionctl image import root/big --name v2", "not a tar archive")
	s.Exits(1, s.Admin, "tar -C root -c . | head -c 9M | bastionctl image import - --name v2", "cut short")
	s.Exits(1, s.Admin, "rm root/usr/sbin/sshd; bastionctl image import root --name v2", "add the package openssh-server")
	s.Exits(124, s.Admin, "mkdir blobs; cp root/big blobs; timeout 2 bastionctl image import - --name v2 < <(tar -c blobs; exec sleep 1h 2>&-)")
	s.Do(s.Admin, "! ls /var/tmp | grep bastionctl")
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image v2 --yes", "no image is named")
	s.Check(s.Do(s.Admin, fingerprint) == before, "the images to be as they were")
}

// The lab's cache comes from a real build. Here a copy stands in for
// debootstrap and apt, since the lab has no way to a mirror.
func TestABuiltImageGoesToTheDaemon(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, `cat >/usr/sbin/debootstrap <<'END'
#!/bin/bash -e
set -- "${@: -3}"; root=$2
mkdir -p $root/proc $root/etc/apt $root/bin; tar -C $root -xf /mnt/tiny.tar; cp /bin/true $root/bin/apt-get; cp /bin/true $root/bin/sed
cp --parents /bin/sh /bin/rm /bin/chmod $(ldd /bin/sh | grep -o '/[^ ]*') $root
END
chmod +x /usr/sbin/debootstrap`)
	s.Do(s.Admin, `echo 'commands = ["echo made >/etc/mark"]' >good.toml; echo 'commands = ["exit 3"]' >bad.toml`)
	s.Exits(1, s.Admin, "bastionctl image build --recipe bad.toml", `running "exit 3"`)
	s.Do(s.Admin, "bastionctl image build --recipe good.toml", "Image debian is ready")
	s.Exits(1, s.Admin, "bastionctl image build", "already named debian")
	s.Do(s.Admin, "! ls /var/tmp | grep bastionctl")
}

func TestReimageAsksFirst(t *testing.T) {
	s := newCluster(t)
	s.Exits(1, s.Admin, "bastionctl reimage gpu01", "changes to its system are lost", "add --yes")
	s.Exits(1, s.Admin, "echo n | script -qec 'bastionctl reimage gpu01' /dev/null", "nothing was changed")
	s.Check(s.Node("gpu01").Order.Number == 1, "no order")
	s.Do(s.Admin, "echo y | script -qec 'stty rows 24 cols 80; bastionctl reimage gpu01' /dev/null", "\x1b[A", "1 of 1 nodes ready")
}

func TestTheBastionsAddressCannotMoveUnderTheNodes(t *testing.T) {
	s := newCluster(t)
	s.Must(s.KillDaemon())
	s.Do(s.Admin, "sed -i 's|10.20.0.1/|10.20.0.2/|' /etc/bastion/bastion.toml")
	s.Exits(1, s.Admin, "bastionctl serve", "the nodes know the bastion as 10.20.0.1/22")
}

func TestNothingLocksAnAdminOut(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "useradd -m carol; echo 'carol ALL=(ALL) ALL' >/etc/sudoers.d/carol")
	s.Exits(1, s.Admin, "bastionctl user add carol --key demo.pub", "usermod -aG sudo carol")
	s.Exits(1, s.Admin, "SSH_CONNECTION='a 1 b 2200' bastionctl serve", "the firewall would close")
}

func TestTheFirewallAndAddressComeBack(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "nft flush ruleset; ip address flush dev eth1")
	s.Eventually(s.Admin, "bastionctl events | grep mended")
	s.Do(s.Admin, "bastionctl firewall show", "policy drop")
	s.Eventually(s.Outside, "ssh demo@bastion true")
}

func TestTheDefaultRoutesInterfaceIsServedWhenToldPlainly(t *testing.T) {
	s := newLab(t)
	s.Do(s.Admin, "bastionctl init --lan eth0 --wan eth1 --address 10.20.0.1/24 --lan-has-default-route && cat /etc/bastion/bastion.toml", "\nlan_has_default_route = true")
}
