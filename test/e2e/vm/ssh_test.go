package vm

import (
	"strings"

	"bastionctl/test/lab/rig"
)

func logins(s rig.Script) {
	s.Do(s.Admin, "bastionctl user add bob --key demo.pub")
	s.Do(s.Outside, "ssh-keygen -q -t ed25519 -N '' -f second; ssh-copy-id -f -i second bob@bastion && ssh -F /dev/null -o IdentitiesOnly=yes -i second bob@bastion true")

	// A manager that lingers is no work.
	s.Do(s.Admin, "bastionctl exec gpu01 -- 'loginctl enable-linger bob; systemctl start user@$(id -u bob)'")
	s.Eventually(s.Admin, "! bastionctl status | grep bob")
	s.Do(s.Admin, "bastionctl exec gpu01 -- pgrep -xu bob systemd")

	uid := strings.TrimSpace(s.Do(s.Admin, "id -u bob"))
	s.Do(s.Outside, "ssh bob+gpu01@bastion ssh gpu02 tmux new -d sleep 1h")
	s.Do(s.Admin, "bastionctl user disable bob; bastionctl exec all -- '! pgrep -u "+uid+"'")
	s.Do(s.Admin, "journalctl -u bastion-ssh | grep -m1 'msg=login user=bob from="+rig.OutsideIP+" key=SHA256:.* node=gpu0'")
}

func runaway(s rig.Script) {
	const services = "bastionctl exec gpu01 -- systemctl show -p MainPID ssh bastion-agent"
	before, events := s.Do(s.Admin, services), len(s.Events("gpu01"))
	const killed = 128 + 9
	s.Exits(killed, s.Outside, "ssh demo+gpu01@bastion 'tail /dev/zero; exit $?'")
	s.Do(s.Admin, "bastionctl exec gpu01 -- 'dmesg | grep -o oom_memcg=/user.slice'")
	s.Check(s.Do(s.Admin, services) == before && len(s.Events("gpu01")) == events, "sshd and the agent to be unharmed, and the node ready throughout")
}

func upgrade(s rig.Script) {
	session := s.Begin(s.Outside, "ssh demo+gpu02@bastion 'touch before; until [ -e upgraded ]; do sleep 1; done; echo survived'")
	s.Eventually(s.Admin, "test -e ~demo/before")
	s.Do(s.Admin, "cp /mnt/bastionctl new; echo newer >>new; ./new install")

	s.Eventually(s.Admin, "bastionctl exec all -- 'tail -c 6 /usr/local/bin/bastionctl | grep newer' && bastionctl status | grep '2 of 2'")
	// This login arrives while the daemon is away, and waits for it.
	s.Do(s.Admin, "systemctl stop bastion; systemd-run --on-active=4 --timer-property=AccuracySec=1 systemctl start bastion")
	s.Do(s.Outside, "ssh demo@bastion hostname", "gpu02")

	const proxies = "pgrep -cfx 'bastionctl proxy'"
	s.Do(s.Admin, "[ $("+proxies+") = 2 ] && touch ~demo/upgraded")
	out, status := session()
	s.Check(status == 0 && out == "survived\n", "the session to survive")
	s.Eventually(s.Admin, "[ $("+proxies+") = 1 ]")
	s.Await("ready", "gpu01", "gpu02")
}

func socketActivation(s rig.Script) {
	// The admin's usual connection came in on a port that is about to be closed.
	install := func(users, admins string) string {
		return "ssh ops@bastion sudo sh -e <<<'sed -i \"s/^port.*/port = " + users + "/; s/^admin_port.*/admin_port = " + admins + "/\" /etc/bastion/bastion.toml; bastionctl install'"
	}
	s.Do(s.Admin, "bastionctl uninstall --yes; systemctl disable --now ssh.service; systemctl enable --now ssh.socket")
	s.Do(s.Outside, install("2022", "22"))
	s.Do(s.Outside, "ssh ops@bastion hostname; ssh -p 2022 -o HostKeyAlias=bastion demo@bastion hostname", "bastion\ngpu0")

	// A move that systemd cannot make is undone.
	s.Do(s.Admin, `mkdir -p /run/systemd/system/ssh.socket.d; cd /run/systemd/system/ssh.socket.d
		printf '[Socket]\nExecStartPre=sh -c "! grep -rq 2222 /etc/systemd/system/ssh.socket.d"\n' >fault.conf`)
	s.Exits(1, s.Outside, install("2022", "2222"), "ssh.socket")
	s.Do(s.Outside, "ssh ops@bastion sudo rm /run/systemd/system/ssh.socket.d/fault.conf")

	s.Do(s.Outside, install("22", "2222"))
	s.Do(s.Outside, "ssh ops@bastion hostname", "bastion")
	s.Exits(1, s.Outside, "ssh ops@bastion sudo bastionctl confirm", "not a login on port 2222")
	s.Do(s.Outside, "ssh -p 2222 ops@bastion sudo bastionctl confirm")
	s.Must(s.BootBastion(s.Ctx, 2222))
	s.Eventually(s.Admin, "bastionctl status | grep '2 of 2 nodes ready'")
	s.Do(s.Outside, "ssh demo@bastion hostname", "gpu0")
	s.Exits(255, s.Outside, "ssh -p 2222 demo@bastion true", "Permission denied")

	s.Do(s.Admin, "bastionctl uninstall --yes; systemctl is-active ssh.socket")
	s.Do(s.Outside, "ssh ops@bastion hostname", "bastion")
	s.Exits(1, s.Outside, "nc -zw2 bastion 2222")
}
