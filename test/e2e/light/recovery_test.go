package light

import (
	"testing"

	"bastionctl/test/lab/rig"
)

// addLargeImage imports one that takes seconds to cross a port shaped to 40 Mbit/s.
func addLargeImage(s rig.Script) {
	s.Do(s.Admin, "mkdir root; tar -C root -xf /mnt/tiny.tar; head -c 30M /dev/urandom >root/big; bastionctl image import root --name large")
}

const midFetch = "bastionctl status | grep -E 'gpu01.*fetching large, [2-9][0-9]%'"

func TestADaemonKilledInMidReimageCarriesOn(t *testing.T) {
	s := newCluster(t)
	addLargeImage(s)
	s.Must(s.Nodes[0].Shape(40))
	session := s.Begin(s.Outside, "ssh demo+gpu02@bastion 'touch open; until [ -e done ]; do sleep 0.1; done; echo survived'")
	s.Eventually(s.Admin, "test -e ~demo/open")
	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --image large --yes")
	s.Eventually(s.Admin, midFetch)
	s.Do(s.Outside, "ssh demo+gpu01@bastion true")

	s.Must(s.KillDaemon())
	s.Must(s.Serve(s.Ctx))
	_, status := reimage()
	s.Check(status == 0 && s.Node("gpu01").Image == "large", "the reimage to finish")
	s.Check(s.Nodes[0].Starts() == 2 && s.Nodes[1].Starts() == 1, "one restart of gpu01, and none of gpu02")
	s.Await("ready", "gpu02")
	s.Do(s.Outside, "ssh demo+gpu02@bastion touch done")
	out, status := session()
	s.Check(status == 0 && out == "survived\n", "the open session to live on, not to end with %d: %s", status, out)
}

func TestAnOrderGivenBeforeAKillWakesTheNodeAfterIt(t *testing.T) {
	s := newLab(t)
	s.SetUp()
	s.Nodes[0].Unplug()
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --yes --timeout 300ms", "the order stands")
	s.Must(s.KillDaemon())
	s.Nodes[0].Plug()
	s.Must(s.Serve(s.Ctx))
	s.Await("ready", "gpu01")
	s.Check(s.Nodes[1].Starts() == 0, "gpu02, which has no order, to stay off")

	// Switched on by hand, it gets an address but nothing to boot.
	s.Nodes[1].PowerOn()
	s.Eventually(s.Admin, "bastionctl events | grep 'gpu02 *offer'")
	s.Do(s.Nodes[1].Root(), `test -z "$(ls /var/lib/bastion)"`)
	s.Check(s.Node("gpu02").State == "new", "gpu02 to stay new")
}

func TestAPowerCutInMidFetchLosesNothing(t *testing.T) {
	s := newCluster(t)
	addLargeImage(s)
	s.Must(s.Nodes[0].Shape(40))
	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --image large --yes")
	s.Eventually(s.Admin, midFetch)
	s.Nodes[0].Unplug()
	s.Await("down", "gpu01")
	s.Do(s.Outside, "ssh demo@bastion hostname", "gpu02")
	s.Nodes[0].Plug()
	_, status := reimage()
	received, err := s.Nodes[0].Received(s.Ctx)
	s.Must(err)
	s.Check(status == 0 && received < 28e6, "the reimage to finish with the rest of the 31 MB, not %d bytes", received)
}

func TestADamagedImageFailsTheOrderAndLeavesTheNodeWorking(t *testing.T) {
	s := newCluster(t)
	addLargeImage(s)
	s.Do(s.Admin, "rm $(find /var/lib/bastion/images/pieces -size +900k | head -1)")
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image large --yes", "import the image again")
	s.Do(s.Admin, "bastionctl status", "problem: gpu01: reimage with large failed", "2 of 2 nodes ready")
	s.Do(s.Admin, "bastionctl image import root --name large && bastionctl reimage gpu01 --image large --yes")
}

func TestAReplacedDiskNeedsTheAdminsWord(t *testing.T) {
	s := newCluster(t)
	n := s.Nodes[0]
	n.Unplug()
	s.Must(n.ReplaceDisk())
	n.Plug()
	n.PowerOn()
	s.Eventually(s.Admin, "bastionctl status | grep 'reimage gpu01 --new-key'")
	s.Do(n.Root(), `test -z "$(ls /var/lib/bastion)"`)
	s.Do(s.Admin, "bastionctl reimage gpu01 --new-key --yes")
	s.Do(s.Outside, "ssh demo+gpu01@bastion hostname", "gpu01")
	// On a node that still has its key, the same order does no harm.
	s.Do(s.Admin, "bastionctl reimage gpu02 --new-key --yes")
}

func TestANodeThatWasRemovedCanBeAddedAgain(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "bastionctl reimage gpu01 --yes && bastionctl node remove gpu01 --yes")
	s.Do(s.Admin, "bastionctl node add a100 --mac "+s.Nodes[0].MAC+" && bastionctl reimage a100 --yes --timeout 1m")
	s.Do(s.Outside, "ssh demo+a100@bastion hostname", "a100")
}

func TestAWipeHappensOnlyWhenOrdered(t *testing.T) {
	s := newCluster(t)
	const kept = "/var/lib/bastion/scratch/kept"
	s.Do(s.Nodes[0].Root(), "install -D /dev/null "+kept)
	s.Do(s.Admin, "bastionctl reimage gpu01 --yes")
	s.Do(s.Nodes[0].Root(), "test -e "+kept)
	s.Do(s.Admin, "bastionctl reimage gpu01 --wipe --yes")
	s.Exits(1, s.Nodes[0].Root(), "test -e "+kept)
}

func TestAgentsFollowTheBastionsBinaryWithoutDisturbingJobs(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, "ssh demo+gpu01@bastion tmux new -d sleep 1h")
	s.Must(s.KillDaemon())
	sum := s.Do(s.Admin, "cd /usr/local/bin; cp bastionctl new; echo newer >>new; mv new bastionctl; sha256sum <bastionctl")
	s.Must(s.Serve(s.Ctx))
	s.Await("ready", "gpu01", "gpu02")
	s.Do(s.Nodes[0].Root(), "sha256sum </proc/$(pgrep -f 'bastionctl agent$')/exe; pgrep -u demo sleep", sum)
	s.Check(s.Nodes[0].Starts() == 1, "no restart")
}

func TestAUserStaysWhereTheirProcessesAre(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, "ssh demo+gpu02@bastion tmux new -d sleep 1h")
	s.Must(s.KillDaemon())
	s.Must(s.Serve(s.Ctx))
	s.Await("ready", "gpu01", "gpu02")
	s.Eventually(s.Admin, "bastionctl status | grep 'gpu02.*demo'")
	s.Do(s.Outside, "ssh demo@bastion hostname", "gpu02")
}

func TestANodeWithoutSSHDIsNotReady(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Nodes[0].Root(), "kill $(cat /run/sshd.pid)")
	s.Await("unhealthy", "gpu01")
	s.Do(s.Admin, "bastionctl status", "sshd is not listening", "1 of 2 nodes ready")
	s.Do(s.Outside, "ssh demo@bastion hostname", "gpu02")
	s.Do(s.Nodes[0].Root(), "/usr/sbin/sshd")
	s.Await("ready", "gpu01")
}

func TestANodeThatRefusesLoginsIsNotReady(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Nodes[0].Root(), "sed -i '1i account requisite pam_deny.so' /etc/pam.d/sshd; kill $(cat /run/sshd.pid)")
	s.Await("unhealthy", "gpu01")
	s.Do(s.Nodes[0].Root(), "/usr/sbin/sshd")
	s.Eventually(s.Admin, "bastionctl status | grep 'gpu01 *unhealthy.*sshd accepts no login'")
}

func TestAnOrderForAnotherDiskFails(t *testing.T) {
	s := newCluster(t)
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --disk other --yes", "is installed on the disk")
	s.Check(s.Nodes[0].Starts() == 1, "no restart")
	s.Do(s.Admin, "bastionctl reimage gpu01 --disk directory --yes")
}
