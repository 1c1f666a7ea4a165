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

	"bastionctl/internal/keys"
	"bastionctl/internal/node/bootloader"
	"bastionctl/internal/node/disk"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

// patience is how long a node that has an image waits for the bastion.
const patience = 10 * time.Second

// bootID stays the same when init tries again.
var bootID = sync.OnceValue(rand.Text)

// Disk is the hardware that Prepare needs.
type Disk interface {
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
	link *link
}

// Prepare is the same on every boot: find the disk, ask the bastion, fetch what
// is missing. After an error it can be run again, once Dir is unmounted.
func Prepare(ctx context.Context, self wire.Binary, params wire.Params, hardware Disk, log *slog.Logger) (*Startup, error) {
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
			s.judgeTrial(params)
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
func openDisk(ctx context.Context, self wire.Binary, params wire.Params, hardware Disk, log *slog.Logger) (d *data, err error) {
	if err = hardware.Mount(ctx); err == nil {
		d, err = loadData()
	}
	switch {
	case err == nil:
		return d, nil
	case errors.Is(err, errNewer):
		return nil, cmp.Or(askForUpgrade(ctx, self, params), err)
	}
	log.Warn("not installed", "reason", err)
	anonymous, err := newClient(params, nil)
	if err != nil {
		return nil, err
	}
	order, err := anonymous.apply(ctx, wire.Report{})
	if err != nil {
		return nil, err
	}
	if d, err = claim(ctx, hardware, order); err != nil {
		_, tellErr := anonymous.apply(ctx, wire.Report{Failure: wire.Failure{Order: order.Number, Reason: err.Error()}})
		return nil, errors.Join(err, tellErr)
	}
	return d, nil
}

func claim(ctx context.Context, hardware Disk, order wire.Order) (d *data, err error) {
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
	for heard := false; !heard || s.state.next().Number == 0; heard = true {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case upgrade := <-s.link.upgrade:
			return upgrade
		case <-time.After(patience):
		case wanted := <-s.link.wanted:
			if err := s.obey(ctx, wanted); err != nil {
				return err
			}
		}
	}
	s.Order = s.state.next()
	if s.state.wipeDue() {
		if err := os.RemoveAll(ScratchDir); err != nil {
			return err
		}
	}
	return s.change((*state).start)
}

func (s *Startup) obey(ctx context.Context, wanted wire.Wanted) error {
	if err := s.remember(wanted.Settings); err != nil || !s.state.isNew(wanted.Order) {
		return err
	}
	if err := s.state.checkDisk(wanted.Order); err != nil {
		return giveUp(s.data, s.link, wanted.Order, err)
	}
	if err := s.makeRoom(wanted.Order); err != nil {
		return err
	}
	switch err := s.link.fetch(ctx, wanted.Order); {
	case err == nil:
		return s.change(func(st *state) { st.stage(wanted.Order) })
	case hopeless(err):
		return giveUp(s.data, s.link, wanted.Order, err)
	case s.state.next().Number != 0:
		return nil // work on the old image; the agent will go on with the fetch
	default:
		return fmt.Errorf("fetching %s: %w", wanted.Order.ImageName, err)
	}
}

// makeRoom wipes at once, since /scratch may be what leaves no room for the
// image. The wipe of an order that this one replaces is no longer wanted.
func (s *Startup) makeRoom(order wire.Order) (err error) {
	if order.Wipe {
		err = os.RemoveAll(ScratchDir)
	}
	return errors.Join(err, s.tidy(order), s.change(func(st *state) { st.Wiped = max(st.Wiped, st.Trial.Number) }))
}

// IsTrial reports whether the order has yet to prove itself.
func (s *Startup) IsTrial() bool { return s.Order == s.state.Trial }

// NeedsKexec reports whether the image has another kernel than the one that
// runs. If so, that kernel has been loaded.
func (s *Startup) NeedsKexec() (bool, error) {
	manifest, err := Cache.Manifest(s.Order.Image)
	if err != nil || manifest.BootID() == s.state.Params.Kernel {
		return false, err
	}
	return true, s.loadKexec(s.Order)
}

// FromDisk returns what the disk is to start at power-on.
func (s *Startup) FromDisk() (bootloader.Linux, error) {
	if s.state.Good.Number != 0 {
		return s.linux(s.state.Good, wire.FromDisk)
	}
	return s.linux(s.Order, wire.FromDisk)
}

// Furnish adds the node's identity and the agent to the image, which is now the root.
func (s *Startup) Furnish(ctx context.Context) error {
	if err := errors.Join(s.writeIdentity(ctx), systemd.InstallAgent(s.self.Content)); err != nil {
		return err
	}
	_, err := s.applySettings(barred(s.settings.Drained, s.settings.Roster.Users, nil))
	return err
}

// Leave ends init's link. With a cause, the image could not be started: a trial is then over.
func (s *Startup) Leave(cause error) (err error) {
	defer s.link.close()
	if cause == nil {
		s.link.update(func(r *wire.Report) { r.Stage, r.Running = wire.Starting, s.Order })
		return nil
	}
	s.link.update(func(r *wire.Report) { r.Problems = []string{cause.Error()} })
	if s.IsTrial() {
		err = giveUp(s.data, s.link, s.Order, cause)
	}
	return errors.Join(cause, err)
}
