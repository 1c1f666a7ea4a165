package accounts

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Rootless containers need a range of further ids for each user. NFS believes
// any id, so these lie above all that a directory service hands out, and skip
// any that an account has.
const (
	firstSubID = 1 << 31
	subIDs     = 1 << 16
	subRanges  = 1<<15 - 1
)

// withSubIDs returns subuid or subgid with a range for each user in place of
// our earlier ones. A range follows from the uid, so it stays when others go.
func (r Roster) withSubIDs(old string, ours map[string]bool) string {
	var lines []string
	taken := map[int]bool{}
	take := func(id int) { taken[id/subIDs-firstSubID/subIDs] = true }
	for line := range strings.Lines(old) {
		fields := strings.Split(line+"::", ":")
		if start, _ := strconv.Atoi(fields[1]); start < firstSubID || r.guest && !ours[fields[0]] {
			lines = append(lines, strings.TrimSuffix(line, "\n"))
			take(start)
			take(start + subIDs - 1)
		}
	}
	for _, g := range r.Groups {
		take(g.GID)
	}
	for _, u := range r.Users {
		take(u.UID)
		take(u.GID)
	}
	for _, u := range slices.SortedFunc(slices.Values(r.Users), func(a, b User) int { return cmp.Compare(a.UID, b.UID) }) {
		for i := range subRanges {
			if slot := (u.UID + i) % subRanges; !taken[slot] {
				taken[slot], lines = true, append(lines, fmt.Sprintf("%s:%d:%d", u.Name, firstSubID+slot*subIDs, subIDs))
				break
			}
		}
	}
	return joinLines(lines)
}

// dockerGroup is root by another name, so it is for admins alone.
const dockerGroup = "docker"

// withDockerAdmins returns group or gshadow with the admins, and the image's own accounts, in dockerGroup.
func (r Roster) withDockerAdmins(text string, img image) string {
	var lines []string
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), ":")
		if len(fields) == 4 && fields[0] == dockerGroup && !r.guest {
			members := slices.DeleteFunc(strings.Split(fields[3], ","), func(name string) bool { return !slices.Contains(Names(img.users), name) })
			admins := slices.DeleteFunc(slices.Clone(r.Users), func(u User) bool { return !u.Admin })
			fields[3] = strings.Join(append(members, Names(admins)...), ",")
		}
		lines = append(lines, strings.Join(fields, ":"))
	}
	return joinLines(lines)
}
