package node

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"bastionctl/images"
	"bastionctl/internal/keys"
	"bastionctl/internal/node/bootloader"
	"bastionctl/internal/wire"
)

// Dir is where the data partition is mounted, under init and in the image alike.
const Dir = "/var/lib/bastion"

// What the data partition holds.
const (
	Cache      images.Cache         = Dir + "/images"
	EFI        bootloader.Partition = Dir + "/efi"
	scratchDir                      = Dir + "/scratch"

	layersDir     = Dir + "/layers"
	keyPath       = Dir + "/key"
	statePath     = Dir + "/state.json"
	settingsPath  = Dir + "/settings.json"
	diagnosisPath = Dir + "/trial.json"
)

// LayerDir returns the directory for all that is written to an order's root.
func LayerDir(order wire.Order) string { return filepath.Join(layersDir, strconv.Itoa(order.Number)) }

// data is the node's identity and memory, as read from the data partition.
type data struct {
	self     wire.Binary
	key      ed25519.PrivateKey
	state    state
	settings wire.Settings // the last that the bastion sent
}

var errNewer = errors.New("it needs a newer bastionctl")

func loadData() (*data, error) {
	d := &data{state: state{Format: stateFormat}}
	var err error
	if d.key, err = keys.Load(keyPath); err != nil {
		return nil, err
	}
	if err := readJSON(statePath, &d.state); err != nil {
		return nil, err
	}
	if d.state.Format != stateFormat {
		return nil, fmt.Errorf("%s has format %d: %w", statePath, d.state.Format, errNewer)
	}
	if readJSON(settingsPath, &d.settings) != nil {
		d.settings = wire.Settings{} // only a copy: the bastion sends them again
	}
	return d, nil
}

// change alters the state on disk, and only then in memory.
func (d *data) change(alter func(*state)) error {
	next := d.state
	alter(&next)
	if err := writeJSON(statePath, next); err != nil {
		return err
	}
	d.state = next
	return nil
}

// tidy removes the layers and images that the node cannot need again. The
// previous image stays, so that going back to it moves no data.
func (d *data) tidy(coming wire.Order) error {
	s := d.state
	layers, _ := filepath.Glob(layersDir + "/*") // fails only on a bad pattern
	err := Cache.Keep(s.Running.Image, s.Good.Image, s.Trial.Image, s.Previous.Image, coming.Image)
	for _, layer := range layers {
		if !slices.Contains([]string{LayerDir(s.Running), LayerDir(s.Good), LayerDir(s.Trial)}, layer) {
			err = errors.Join(err, os.RemoveAll(layer))
		}
	}
	return err
}
