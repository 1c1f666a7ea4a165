package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"bastionctl/test/lab/rig"
)

// benchSSH logs in to the same node, as the same account and with PAM, three
// ways. All use one key exchange: OpenSSH would pick a slower one with itself.
func benchSSH(s rig.Script) []result {
	s.BringUp()
	inside := s.Direct()
	for _, client := range []rig.Shell{s.Outside, inside} {
		s.Do(client, `printf 'Host *\nKexAlgorithms curve25519-sha256\n' >>~/.ssh/config`)
	}
	ours, jump := "ssh demo@bastion ", fmt.Sprintf("ssh -J ops@bastion:2222 -p %d demo@%s ", rig.DirectPort, s.Node("gpu01").IP)
	login := medians(31, timed(s, s.Outside, ours+"true"), timed(s, s.Outside, jump+"true"), timed(s, inside, "ssh target true"))
	const zeros = "head -c 1G /dev/zero"
	up := medians(5, timed(s, s.Outside, zeros+" | "+ours+"wc -c"), timed(s, s.Outside, zeros+" | "+jump+"wc -c"))
	down := medians(5, timed(s, s.Outside, ours+zeros), timed(s, s.Outside, jump+zeros))
	results := []result{
		compare("login, beside ssh -J", "s", login[0], login[1], 2),
		compare("login, beside a direct one", "s", login[0], login[2], 1),
		compare("1 GiB up, beside ssh -J", "s", up[0], up[1], 1.5),
		compare("1 GiB down, beside ssh -J", "s", down[0], down[1], 1.5),
	}

	// A new proxy, which has no memory left over from the copies to give to sessions.
	s.Do(s.Admin, "kill $(pgrep -fx 'bastionctl proxy')")
	s.Eventually(s.Outside, ours+"true")
	peerMemory := idleMemory(s, jump, "sshd", 200)
	ourMemory, crowdedMemory := idleMemory(s, ours, "exe", 200), idleMemory(s, ours, "exe", 1800)
	results = append(results,
		compare("memory for each of 200 idle sessions, beside ssh -J", "KiB", ourMemory, peerMemory, 10),
		compare("the same, from there to 2,000", "KiB", crowdedMemory, peerMemory, 10),
		compare("slow keystroke during a copy, with those open, beside ssh -J", "ms", typing(s, ours), typing(s, jump), 0.25),
	)
	s.Check(sessions(s) == 2200, "every idle session to be open still")
	return results
}

func sessions(s rig.Script) float64 { return number(s, s.Nodes[0].Root(), "pgrep -cx sleep || true") }

// idleMemory opens sessions with terminals, leaves them open, and returns what
// each adds to the proportional set size of the bastion's processes of a name.
func idleMemory(s rig.Script, ssh, process string, count int) float64 {
	pss := fmt.Sprintf(`for pid in $(pgrep -x %s); do cat /proc/$pid/smaps_rollup; done | awk '/^Pss:/ {sum += $2} END {print sum}'`, process)
	before, open := number(s, s.Admin, pss), sessions(s)
	s.Do(s.Outside, fmt.Sprintf("seq %d | xargs -P 4 -I{} %s-f -tt 'echo {}; exec sleep 1h' >/dev/null 2>&1", count, ssh))
	s.Eventually(s.Nodes[0].Root(), fmt.Sprintf("[ $(pgrep -cx sleep) = %.0f ]", open+float64(count)))
	return (number(s, s.Admin, pss) - before) / float64(count)
}

// typing returns the 95th percentile, in milliseconds, of the time that a key
// takes to be echoed while another connection copies as fast as it can.
func typing(s rig.Script, ssh string) float64 {
	ctx, stop := context.WithCancel(s.Ctx)
	defer stop()
	copying := s.Outside.Command(ctx, "exec "+ssh+"cat /dev/zero >/dev/null")
	s.Must(copying.Start())
	defer s.Do(s.Nodes[0].Root(), "pkill -x cat -u demo")
	terminal := s.Outside.Command(ctx, "exec "+ssh+"-tt 'stty raw -echo; echo; exec cat'")
	keys, err := terminal.StdinPipe()
	s.Must(err)
	screen, err := terminal.StdoutPipe()
	s.Must(err)
	s.Must(terminal.Start())
	echo := bufio.NewReader(screen)
	_, err = echo.ReadString('\n')
	s.Must(err)
	times := make([]float64, 400)
	for i := range times {
		time.Sleep(20 * time.Millisecond)
		pressed := time.Now()
		_, err := io.WriteString(keys, "x")
		s.Must(err)
		_, err = echo.ReadString('x')
		s.Must(err)
		times[i] = time.Since(pressed).Seconds() * 1000
	}
	slices.Sort(times)
	return times[len(times)*95/100]
}
