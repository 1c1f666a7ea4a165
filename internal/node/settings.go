package node

import (
	"context"
	"errors"
	"fmt"
	"os/user"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bastionctl/internal/accounts"
	"bastionctl/internal/wire"
)

// remember keeps the settings, for boots at which the bastion is away.
func (d *data) remember(settings wire.Settings) error {
	d.settings = settings
	return writeJSON(settingsPath, settings)
}

// applySettings brings the files of the running system up to date.
func (d *data) applySettings(ctx context.Context, barred []string) (roster accounts.Roster, warnings []string, err error) {
	s := d.settings
	if s.UserCA == nil {
		return roster, nil, errors.New("the bastion has sent no settings yet")
	}
	if roster = withOwnAccounts(s.Roster, barred); d.state.Adopted {
		return d.applyAsGuest(ctx, roster)
	}
	warnings, err = roster.Install("/")
	makeContainerHomes(s.Roster.Users)
	return roster, warnings, errors.Join(err, unix.Sethostname([]byte(s.Name)), writeFiles(d.trustFiles()), writeFiles(d.nameFiles()))
}

func (d *data) nameFiles() map[string]string {
	var hosts strings.Builder
	hosts.WriteString("# Kept by bastionctl.\n127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n")
	for _, host := range d.settings.Hosts {
		fmt.Fprintln(&hosts, host.IP, host.Name)
	}
	return map[string]string{
		"/etc/hostname":    d.settings.Name + "\n",
		"/etc/hosts":       hosts.String(),
		"/etc/resolv.conf": strings.Join(d.settings.Resolvers, "\n") + "\n",
	}
}

// applied is the settings that are in force, and how they fitted the image.
type applied struct {
	settings  *wire.Settings
	barred    []string
	revision  int64
	conflicts []string
	missing   []int
}

func (a *agent) followSettings(ctx context.Context, working []int) error {
	settings := a.wanted.Settings
	next := applied{settings: &settings, barred: barred(settings.Drained, settings.Roster.Users, working), revision: a.wanted.Revision}
	if reflect.DeepEqual(a.applied.settings, next.settings) && slices.Equal(a.applied.barred, next.barred) {
		a.applied.revision = next.revision
		return nil
	}
	// Accounts go before their processes, and the record of both comes last, so
	// that a failure or a crash between any two has it all done again.
	old := a.settings
	a.settings = settings
	leaving := slices.DeleteFunc(slices.Clone(settings.Disabled), func(u accounts.User) bool {
		// On an adopted machine, any uid that we did not add may be someone else's.
		return slices.ContainsFunc(old.Disabled, func(known accounts.User) bool { return known.UID == u.UID }) || a.state.Adopted && !accounts.Added(u)
	})
	roster, conflicts, err := a.applySettings(ctx, next.barred)
	for _, u := range leaving {
		err = errors.Join(err, evict(u))
	}
	if err == nil {
		err = a.remember(settings)
	}
	if err != nil {
		a.settings.Disabled, a.applied.settings = old.Disabled, nil
		return err
	}
	next.conflicts, next.missing = conflicts, roster.Missing("/", settings.Roster.Users)
	a.applied = next
	return nil
}

// evictStragglers catches a login that was past its checks, and not yet the
// user's process, when the user was disabled.
func (a *agent) evictStragglers(running processes) (err error) {
	for _, u := range a.settings.Disabled {
		if running.has(u.UID) && !a.state.Adopted {
			err = errors.Join(err, evict(u))
		}
	}
	return err
}

// isImageAccount reports whether a uid means someone else here than on the bastion.
func (a *agent) isImageAccount(uid int) bool {
	if slices.ContainsFunc(a.settings.Roster.Users, func(u accounts.User) bool { return u.UID == uid }) {
		return slices.Contains(a.applied.missing, uid)
	}
	_, err := user.LookupId(strconv.Itoa(uid))
	return err == nil
}
