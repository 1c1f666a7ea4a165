package accounts

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// nodeFiles is the text of a node's account files.
type nodeFiles struct{ passwd, shadow, group, gshadow, sudoers, ledger, subuid, subgid string }

// A ledger is the set of entries that are ours, as "user NAME UID" and
// "group NAME GID". With the id, an entry that we only meant to write does not
// claim an account that a package has since made under the same name.
type ledger map[string]bool

func userClaim(u User) string       { return fmt.Sprintf("user %s %d", u.Name, u.UID) }
func groupClaim(g UnixGroup) string { return fmt.Sprintf("group %s %d", g.Name, g.GID) }

func parseLedger(text string) ledger {
	l := ledger{}
	for line := range strings.Lines(text) {
		l[strings.TrimSpace(line)] = true
	}
	return l
}

func (l ledger) String() string { return joinLines(slices.Sorted(maps.Keys(l))) }

func (l ledger) names(kind string) map[string]bool {
	names := map[string]bool{}
	for claim := range l {
		if f := strings.Fields(claim); len(f) == 3 && f[0] == kind {
			names[f[1]] = true
		}
	}
	return names
}

// merge returns the files with the entries of r in place of our earlier ones.
func (r Roster) merge(old nodeFiles, hasShell func(string) bool) (nodeFiles, []string) {
	fitted, conflicts := r.fit(old.image(hasShell))
	return fitted.replace(old), conflicts
}

// image returns the accounts that are not ours.
func (old nodeFiles) image(hasShell func(string) bool) image {
	ours := parseLedger(old.ledger)
	return image{
		users: slices.DeleteFunc(parseUsers(old.passwd), func(u User) bool { return ours[userClaim(u)] }),
		// Group is always ours, so that no account of the image gets past sshd.
		groups:   slices.DeleteFunc(parseGroups(old.group), func(g UnixGroup) bool { return ours[groupClaim(g)] || g.Name == Group }),
		hasShell: hasShell,
	}
}

func (r Roster) replace(old nodeFiles) nodeFiles {
	ours, img := parseLedger(old.ledger), old.image(nil)
	staleUsers, staleGroups := ours.names("user"), ours.names("group")
	for _, u := range img.users {
		delete(staleUsers, u.Name)
	}
	for _, g := range img.groups {
		delete(staleGroups, g.Name)
	}
	want := r.render()
	want.passwd = replaceLines(old.passwd, staleUsers, want.passwd)
	want.shadow = replaceLines(old.shadow, staleUsers, want.shadow)
	want.group = r.withDockerAdmins(replaceLines(old.group, staleGroups, want.group), img)
	want.gshadow = r.withDockerAdmins(replaceLines(old.gshadow, staleGroups, want.gshadow), img)
	want.subuid, want.subgid = r.withSubIDs(old.subuid, staleUsers), r.withSubIDs(old.subgid, staleUsers)
	return want
}

// render returns the files as they would be with nothing in them but r.
func (r Roster) render() nodeFiles {
	var passwd, shadow, group, gshadow []string
	sudoers := []string{"# Written by bastionctl: the bastion's admins."}
	claims := ledger{}
	for _, u := range r.Users {
		passwd = append(passwd, fmt.Sprintf("%s:x:%d:%d:%s:%s:%s", u.Name, u.UID, u.GID, field(u.Gecos), field(u.Home), field(u.Shell)))
		// "*" matches no password; sshd would take "!" to bar keys as well.
		shadow = append(shadow, u.Name+":*:::::::")
		claims[userClaim(u)] = true
		if u.Admin {
			// Quoted, so that a name in capitals is not read as an alias.
			sudoers = append(sudoers, fmt.Sprintf("%q ALL=(ALL:ALL) NOPASSWD: ALL", u.Name))
		}
	}
	for _, g := range r.Groups {
		members := strings.Join(g.Members, ",")
		group = append(group, fmt.Sprintf("%s:x:%d:%s", g.Name, g.GID, members))
		gshadow = append(gshadow, g.Name+":*::"+members)
		claims[groupClaim(g)] = true
	}
	return nodeFiles{
		passwd: joinLines(passwd), shadow: joinLines(shadow), group: joinLines(group), gshadow: joinLines(gshadow),
		sudoers: joinLines(sudoers), ledger: claims.String(),
	}
}

// field blanks whatever would end a field or a line.
func field(s string) string {
	return strings.Map(func(r rune) rune {
		if r == ':' || unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}

// replaceLines returns old with the lines of fresh, and without the other lines
// that stale names. A line keeps its place, so that no change means no write.
func replaceLines(old string, stale map[string]bool, fresh string) string {
	name := func(line string) string { before, _, _ := strings.Cut(line, ":"); return before }
	pending := map[string]string{}
	for line := range strings.Lines(fresh) {
		pending[name(line)] = line
	}
	var out strings.Builder
	put := func(name string) { out.WriteString(pending[name]); pending[name] = "" }
	for line := range strings.Lines(old) {
		if _, ok := pending[name(line)]; ok {
			put(name(line))
		} else if !stale[name(line)] {
			out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	for line := range strings.Lines(fresh) {
		put(name(line))
	}
	return out.String()
}

func joinLines(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return strings.Join(lines, "\n") + "\n"
}
