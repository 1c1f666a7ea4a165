package erofs

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// `tar --acls` and bsdtar store an ACL as text. Its names get their numbers
// from the image's own account files, which may come later in the archive.

var aclAttributes = map[string]string{
	"SCHILY.acl.access":  paxXattr + accessACL,
	"SCHILY.acl.default": paxXattr + "system.posix_acl_default",
}

const accessACL = "system.posix_acl_access"

// The tags of linux/posix_acl.h, in the order that the kernel wants.
const (
	tagOwner = 1 << iota
	tagUser
	tagOwningGroup
	tagGroup
	tagMask
	tagOther
)

var aclTags = map[string]uint16{"user": tagOwner, "group": tagOwningGroup, "mask": tagMask, "other": tagOther}

var accountFiles = map[string]string{"etc/passwd": "user", "etc/group": "group"}

// textACL is an inode whose attributes wait for the account files.
type textACL struct {
	*inode
	name string
	pax  map[string]string
}

// onlyAsText reports whether dropping the text would lose an ACL. One for
// access that has no mask says no more than the mode does.
func onlyAsText(pax map[string]string, key string) bool {
	return pax[key] != "" && pax[aclAttributes[key]] == "" && (strings.HasSuffix(key, "default") || strings.Contains(pax[key], "mask:"))
}

func (t textACL) resolve(accounts map[string]*strings.Builder) (err error) {
	for key, attribute := range aclAttributes {
		if !onlyAsText(t.pax, key) {
			continue
		}
		entries, err := parseACL(t.pax[key], accounts)
		if err != nil {
			return fmt.Errorf("the ACL of %q: %w", t.name, err)
		}
		encoded := le.AppendUint32(nil, 2) // the version
		for _, e := range entries {
			encoded = le.AppendUint32(le.AppendUint16(le.AppendUint16(encoded, e.tag), e.perm), e.id)
			if e.tag == tagMask && attribute == paxXattr+accessACL {
				t.mode = t.mode&^0o070 | e.perm<<3 // bsdtar has the owning group's rights there
			}
		}
		t.pax[attribute] = string(encoded)
	}
	t.xattrs, err = encodeXattrs(t.pax)
	return err
}

type aclEntry struct {
	tag, perm uint16
	id        uint32
}

// parseACL reads entries such as user:alice:rw-, to which bsdtar adds :1000.
func parseACL(text string, accounts map[string]*strings.Builder) (entries []aclEntry, err error) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 3 || aclTags[fields[0]] == 0 || strings.Trim(fields[2], "rwx-") != "" {
			return nil, fmt.Errorf("%.80q is not an entry of one", line)
		}
		e := aclEntry{tag: aclTags[fields[0]], id: math.MaxUint32}
		for i, right := range "xwr" {
			if strings.ContainsRune(fields[2], right) {
				e.perm |= 1 << i
			}
		}
		if name := fields[1]; name != "" {
			number := cmp.Or(strings.Join(fields[3:], ":"), lookUp(accounts[fields[0]], name), name)
			id, err := strconv.ParseUint(number, 10, 32)
			if err != nil || e.tag >= tagMask {
				return nil, fmt.Errorf("the image has no %s %.80q: pack the archive with tar --xattrs, which keeps the numbers", fields[0], name)
			}
			e.tag, e.id = e.tag<<1, uint32(id)
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.tag, b.tag), cmp.Compare(a.id, b.id)) })
	return entries, nil
}

// lookUp returns the third field of a name's line in passwd or group.
func lookUp(file *strings.Builder, name string) string {
	if file == nil {
		return ""
	}
	for line := range strings.Lines(file.String()) {
		if fields := strings.Split(line, ":"); len(fields) > 3 && fields[0] == name {
			return fields[2]
		}
	}
	return ""
}
