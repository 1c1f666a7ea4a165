package main

import (
	"fmt"
	"strings"
	"time"

	"bastionctl/test/lab/rig"
)

// benchOutage times a reimage of a running VM beside a plain Debian's restart by
// kexec, on the same virtual hardware. Each is from sshd's last answer to its first.
func benchOutage(s rig.Script) (results []result) {
	s.BringUp()
	s.Must(s.StartPlain(s.Ctx, rig.PlainIP))
	plain := "ssh -o HostKeyAlias=bastion ops@" + rig.PlainIP
	s.Eventually(s.Outside, plain+" systemctl is-system-running")
	inside, err := s.Stranger("inside", "52:54:00:00:99:99")
	s.Must(err)
	s.Do(inside, "ip address add 10.20.0.99/22 dev eth0")
	s.Must(s.ShareImage("v2", map[string][]byte{"etc/image-version": []byte("v2\n")}))
	grown(s, "large", 3)
	s.Do(s.Admin, "bastionctl image import /mnt/v2.tar --name stock && bastionctl image import /mnt/large.tar --name large")
	for _, image := range []struct {
		name   string
		rounds int // an emulated node takes minutes to check a large one
	}{{"stock", 3}, {"large", 1}} {
		times := medians(image.rounds, func() float64 {
			return outage(s, inside, s.Node("gpu01").IP.String(), s.Begin(s.Admin, "bastionctl reimage gpu01 --yes --image "+image.name))
		}, func() float64 {
			s.Do(s.Outside, plain+" 'sudo kexec -sl /vmlinuz --initrd /boot/initrd.img-* --reuse-cmdline'")
			defer s.Eventually(s.Outside, plain+" systemctl is-system-running")
			return outage(s, s.Outside, rig.PlainIP, s.Begin(s.Outside, plain+" sudo systemd-run --on-active=3 --timer-property=AccuracySec=1 systemctl start kexec.target"))
		})
		results = append(results, compare(fmt.Sprintf("outage with the %s image, beside a bare kexec", image.name), "s", times[0], times[1], 1/1.2))
	}
	return results
}

// outage waits for sshd's port to close, and times it until sshd greets again.
func outage(s rig.Script, from rig.Shell, ip string, restart func() (string, int)) float64 {
	// Each knock costs the emulated sshd a process, so there is only one a second.
	s.Do(from, "until ! nc -zw5 "+ip+" 22; do sleep 1; done 2>/dev/null")
	down := time.Now()
	for {
		if out, _ := from.Run(s.Ctx, "timeout 0.3 nc -z "+ip+" 22 && timeout 10 head -c4 </dev/tcp/"+ip+"/22"); strings.Contains(out, "SSH-") {
			break
		}
		s.Check(time.Since(down) < rig.Patience && s.Ctx.Err() == nil, "%s to come back", ip)
		time.Sleep(200 * time.Millisecond)
	}
	took := time.Since(down).Seconds()
	out, status := restart()
	s.Check(status == 0, "the restart to succeed: %s", out)
	return took
}
