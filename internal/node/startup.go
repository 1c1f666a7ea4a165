package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/keys"
	"bastionctl/internal/node/bootloader"
	"bastionctl/internal/node/disk"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

const (
	// patience is how long a node that has an image waits for the bastion.
	patience = 10 * time.Second
	// verdictPatience replaces it when an image's fate hangs on the answer. A switch port may block for 50 s.
	verdictPatience = 75 * time.Second
)

// ErrRestart tells init to go through the firmware, which has something else to start now.
var ErrRestart = errors.New("the bastion wants another system to start")

// bootID stays the same when init tries again.
var bootID = sync.OnceValue(rand.Text)

// Hardware is what Prepare needs of the machine.
type Hardware interface {
	// Mount mounts the node's own disk on Dir, if there is one.
	Mount(ctx context.Context) error
	// Claim makes a disk the node's own and mounts it, if the order permits that.
	Claim(ctx context.Context, order wire.Order) error
	// Identity returns that of the disk that is mounted.
	Identity() disk.Identity
}

// Startup is init's decision of what to run.
type Startup struct {
	Order wire.Order
	*data
	link    *link
	fetched wire.Order
}

// Prepare is the same on every boot: find the disk, ask the bastion, fetch what
// is missing. After an error it can be run again, once Dir is unmounted.
func Prepare(ctx context.Context, self wire.Binary, params wire.Params, hardware Hardware, log *slog.Logger) (*Startup, error) {
	d, err := openDisk(ctx, self, params, hardware, log)
	if err != nil {
		return nil, err
	}
	d.self = self
	if err := os.RemoveAll(reserveDir); err != nil {
		return nil, err
	}
	if err := d.change(func(s *state) {
		boot := wire.Boot{ID: bootID(), From: params.From}
		if s.Boot != boot {
			s.booted(params)
		}
		s.Params, s.Boot, s.Running, s.Disk = params, boot, wire.Order{}, hardware.Identity()
	}); err != nil {
		return nil, err
	}
	l, err := startLink(ctx, d, wire.Preparing, log)
	if err != nil {
		return nil, err
	}
	s := &Startup{data: d, link: l}
	if err := s.decide(ctx); err != nil {
		l.update(func(r *wire.Report) { r.Problems = []string{err.Error()} })
		l.close()
		return nil, err
	}
	return s, nil
}

// openDisk writes nothing to a disk that it cannot read as the node's own,
// unless the bastion has an order for it.
func openDisk(ctx context.Context, self wire.Binary, params wire.Params, hardware Hardware, log *slog.Logger) (d *data, err error) {
	if err = hardware.Mount(ctx); err == nil {
		d, err = loadData()
	}
	switch {
	case err == nil:
		return d, nil
	case errors.Is(err, errNewer):
		return nil, cmp.Or(askForUpgrade(ctx, self, params), err)
	case params.Untried():
		return nil, err // the disk is there, and it is this kernel that cannot see it
	}
	log.Warn("not installed", "reason", err)
	anonymous, err := newClient(params, nil)
	if err != nil {
		return nil, err
	}
	order, err := anonymous.apply(ctx, wire.Report{})
	switch {
	case err != nil:
		return nil, err
	case order.Number == 0 && params.From == wire.FromNetwork:
		return nil, ErrRestart
	case order.Number == 0: // a restart would only lead here again
		return nil, errors.New("the bastion wants it to boot from the network")
	}
	if d, err = claim(ctx, hardware, order); err != nil {
		_, tellErr := anonymous.apply(ctx, wire.Report{Failure: wire.Failure{Order: order.Number, Reason: err.Error()}})
		return nil, errors.Join(err, tellErr)
	}
	return d, nil
}

func claim(ctx context.Context, hardware Hardware, order wire.Order) (d *data, err error) {
	if err := hardware.Claim(ctx, order); err != nil {
		return nil, err
	}
	// The key is on disk before the link offers it, so a power cut cannot lose a pinned key.
	if _, err = keys.Ensure(keyPath); err == nil {
		d, err = loadData()
	}
	if err != nil {
		return nil, fmt.Errorf("%w (reimage --wipe formats the disk again)", err)
	}
	return d, nil
}

// askForUpgrade serves an old init, from the disk, that finds a newer agent's state.
func askForUpgrade(ctx context.Context, self wire.Binary, params wire.Params) error {
	key, err := keys.Load(keyPath)
	if err != nil {
		return err
	}
	c, err := newClient(params, key)
	if err != nil {
		return err
	}
	return c.checkVersion(ctx, self.ETag)
}

func (s *Startup) decide(ctx context.Context) error {
	ended := readDiagnosis(s.state.Trial)
	wait := patience
	if s.state.TrialEnded && !ended.Unheard.IsZero() {
		wait = verdictPatience
	}
	for asked := false; !asked || s.state.next().Number == 0; asked = true {
		var wanted wire.Wanted
		heard := false
		select {
		case <-ctx.Done():
			return ctx.Err()
		case upgrade := <-s.link.upgrade:
			return upgrade
		case <-time.After(wait):
		case wanted, heard = <-s.link.wanted:
		}
		if wanted.Rescue {
			return ErrRestart
		}
		if err := s.change(func(st *state) { st.judgeTrial(ended, wanted.Started) }); err != nil {
			return err
		}
		if s.link.tell(s.state); !heard {
			continue
		}
		if err := s.obey(ctx, wanted); err != nil {
			return err
		}
	}
	s.Order = s.state.next()
	if s.state.wipeDue() {
		if err := wipe(); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(diagnosisPath), s.change((*state).start))
}

func (s *Startup) obey(ctx context.Context, wanted wire.Wanted) error {
	order := wanted.Order
	canWork := s.state.next().Number != 0 // the agent then sees to what init leaves
	if err := s.remember(wanted.Settings); err != nil || !s.state.isNew(order) || wanted.Hold && canWork {
		return err
	}
	if err := s.state.checkDisk(order); err != nil {
		return giveUp(s.data, s.link, order, err)
	}
	switch err := s.fetch(ctx, order); {
	case err == nil && !wanted.Hold && s.link.latest().Order == order:
		return s.change(func(st *state) { st.stage(order) })
	case err == nil || errors.Is(err, errWithdrawn):
		return nil
	case hopeless(err):
		return giveUp(s.data, s.link, order, err)
	case canWork:
		return nil
	default:
		return fmt.Errorf("fetching %s: %w", order.ImageName, err)
	}
}

// fetch wipes only if /scratch leaves no room for the image: until then the
// order may be cancelled. The wipe of an order that this one replaces is no longer wanted.
func (s *Startup) fetch(ctx context.Context, order wire.Order) (err error) {
	if s.fetched == order {
		return nil
	}
	if err := errors.Join(s.tidy(order), s.change(func(st *state) { st.Wiped = max(st.Wiped, st.Trial.Number) })); err != nil {
		return err
	}
	if err = s.link.fetch(ctx, s.state, order, 0); errors.Is(err, unix.ENOSPC) && order.Wipe && wipe() == nil {
		err = s.link.fetch(ctx, s.state, order, 0)
	}
	if err == nil {
		s.fetched = order
	}
	return err
}

// IsTrial reports whether the order has yet to prove itself.
func (s *Startup) IsTrial() bool { return s.Order == s.state.Trial }

// Route returns how the node gets to the order's kernel, which it has then made ready.
func (s *Startup) Route(ctx context.Context, mountEFI func() error) (Route, error) {
	if running, err := s.runsKernelOf(s.Order); running || err != nil {
		return Stay, err
	}
	err := errors.New("kexec is not for this node")
	if s.state.mayKexec(s.Order) {
		err = s.loadKexec(s.Order)
	}
	if err == nil {
		return Kexec, s.change(func(st *state) { st.ByKexec = s.IsTrial() })
	}
	s.link.log.Warn("restarting through the firmware", "reason", err)
	if s.IsTrial() {
		s.bookFirmwareBoot(ctx, s.link, s.Order, mountEFI())
		return Firmware, s.change(func(st *state) { st.ByKexec = false })
	}
	// The power failed just after its trial, before the disk or the bastion had learnt of that.
	if mountEFI() != nil || s.selectGood() != nil {
		return Kexec, s.loadKexec(s.Order)
	}
	return Firmware, nil
}

// FromDisk returns what the disk is to start at power-on.
func (s *Startup) FromDisk() (bootloader.Linux, error) { return s.fromDisk(s.Order) }

// Furnish adds the node's identity and the agent to the image, which is now the root.
func (s *Startup) Furnish(ctx context.Context) error {
	if err := errors.Join(s.writeIdentity(ctx), configureContainers(), systemd.InstallAgent(s.self.Content)); err != nil {
		return err
	}
	_, _, err := s.applySettings(ctx, barred(s.settings.Drained, s.settings.Roster.Users, nil))
	if s.IsTrial() {
		err = errors.Join(err, diagnosis{Order: s.Order.Number, Since: uptime(), Reason: restartedEarly}.save())
	}
	return err
}

// Leave ends init's link. With a cause, the image could not be started: this start of a trial is then over.
func (s *Startup) Leave(cause error) (err error) {
	defer s.link.close()
	if cause == nil {
		s.link.update(func(r *wire.Report) { r.Stage, r.Running = wire.Starting, s.Order })
		return nil
	}
	s.link.update(func(r *wire.Report) { r.Problems = []string{cause.Error()} })
	if s.IsTrial() && s.state.ByKexec {
		err = diagnosis{Order: s.Order.Number, Reason: cause.Error()}.save() // it has a boot through the firmware left
	} else if s.IsTrial() {
		err = giveUp(s.data, s.link, s.Order, cause)
	}
	return errors.Join(cause, err)
}
