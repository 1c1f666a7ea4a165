package accounts

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A uid that is given out again hands someone's files, on every node's
// /scratch and in every backup, to a stranger.

// uidLimit is where useradd's range ends. Directory services number above it.
const uidLimit = 60000

// HighestUID returns the highest that useradd can have given out.
func (d Directory) HighestUID() (highest int) {
	for _, u := range slices.Concat(d.Users, d.Others) {
		if u.UID < uidLimit {
			highest = max(highest, u.UID)
		}
	}
	return highest
}

// owners maps uids to the folders that they own in homes.
type owners map[int][]string

func readOwners(homes string) owners {
	entries, _ := os.ReadDir(homes) // it is made with the first home
	o := owners{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() {
			uid := int(statOf(info).Uid)
			o[uid] = append(o[uid], filepath.Join(homes, entry.Name()))
		}
	}
	return o
}

// freshUIDFlags keeps useradd above every uid known to have been used. By
// itself it looks only at the accounts that exist.
func freshUIDFlags(d Directory, homes owners, lastUID int) []string {
	for uid := range homes {
		if !isSystem(uid) && uid < uidLimit {
			lastUID = max(lastUID, uid)
		}
	}
	if lastUID <= d.HighestUID() {
		return nil
	}
	return []string{"--key", fmt.Sprint("UID_MIN=", lastUID+1), "--key", fmt.Sprint("GID_MIN=", lastUID+1)}
}

// checkUnused refuses a newcomer who was given a former user's uid by hand.
func (o owners) checkUnused(u User) error {
	folders := o[u.UID]
	if len(folders) == 0 || slices.ContainsFunc(folders, func(path string) bool { return filepath.Base(path) == u.Name }) {
		return nil
	}
	return fmt.Errorf("the uid of %s, %d, owns %s, which is not their home; give them another with `usermod --uid`, or rename that folder if it is theirs", u.Name, u.UID, folders[0])
}
