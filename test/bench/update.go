package main

import (
	"fmt"

	"bastionctl/test/lab/rig"
)

// benchUpdate counts all the bytes that reach a node that has one real system and is given another.
func benchUpdate(s rig.Script) (results []result) {
	s.BringUp()
	for i, c := range changes(s) {
		before, after := fmt.Sprint("before", i), fmt.Sprint("after", i)
		for name, root := range map[string]string{before: c.before, after: c.after} {
			s.Must(s.ShareTree(s.Ctx, "system", root))
			s.Do(s.Admin, "bastionctl image import /mnt/system.tar --name "+name)
		}
		// By way of the tiny image, so that the node's previous one has nothing to give.
		s.Do(s.Admin, "bastionctl reimage gpu01 --yes --image tiny && bastionctl reimage gpu01 --yes --image "+before)
		ours := bytesOfReimage(s, after)
		whole := onHost(s, c, `tar -C "$2" -c . | zstd -3 | wc -c`)
		changed := onHost(s, c, `rsync -rlcn --out-format=%n "$2/" "$1/" | grep -v -e '/$' -e '^skipping' | sort | tar -C "$2" -cT - | zstd -3 | wc -c`)
		rsync := onHost(s, c, `cp -a "$1" "$3/copy"; rsync -aHz --delete --no-whole-file --stats --no-h "$2/" "$3/copy/" | awk '/^Total bytes/ {n += $4} END {print n}'; rm -r "$3/copy"`)
		results = append(results,
			compare(c.name+", beside 1.5 × the changed files + 1%", "MB", ours, 1.5*changed+whole/100, 1),
			compare(c.name+", beside the whole image", "MB", ours, whole, 1),
			compare(c.name+", beside rsync -z", "MB", ours, rsync, 0),
		)
	}
	return results
}

// bytesOfReimage holds the restart back with a job, since a light node's port is new at each boot.
func bytesOfReimage(s rig.Script, image string) float64 {
	s.Do(s.Outside, "ssh demo@bastion tmux new -d sleep 1h")
	s.Eventually(s.Admin, "bastionctl status | grep demo")
	before, err := s.Nodes[0].Received(s.Ctx)
	s.Must(err)
	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --yes --when-idle --image "+image)
	s.Eventually(s.Admin, "bastionctl status | grep 'waits until idle'")
	after, err := s.Nodes[0].Received(s.Ctx)
	s.Must(err)
	s.Do(s.Nodes[0].Root(), "pkill -u demo")
	out, status := reimage()
	s.Check(status == 0, "the reimage to succeed: %s", out)
	return float64(after-before) / 1e6
}

// onHost returns in millions what a script prints, which gets the two systems and a scratch directory.
func onHost(s rig.Script, c change, script string) float64 {
	return number(s, s.Host(), fmt.Sprintf("set -e -- %q %q %q; %s", c.before, c.after, s.Dir, script)) / 1e6
}
