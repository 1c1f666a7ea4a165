package wire

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// How a kernel came to be started.
const (
	FromNetwork = "network"
	FromDisk    = "disk"
	FromKexec   = "kexec"
)

// What init may be told to do in RAM, in place of starting the node.
const (
	JobRescue    = "rescue"
	JobInventory = "inventory"
)

// Params are init's arguments on the kernel command line. Every user of a node
// can read them, so none is a secret.
type Params struct {
	Cluster    uuid.UUID         `json:"cluster"`
	Node       uuid.UUID         `json:"node"`
	MAC        string            `json:"mac"`
	Address    netip.Prefix      `json:"address"`
	Bastion    netip.Addr        `json:"bastion"`
	BastionKey ed25519.PublicKey `json:"bastion_key"`
	Kernel     string            `json:"kernel"` // the BootID of the order that it came from
	From       string            `json:"from"`
	Trial      int               `json:"trial"` // the order that this boot is the trial of
	Job        string            `json:"-"`
}

// With scan=sync, a controller's driver has found its disks by the time that it
// is loaded. With stop_on_reboot=0, a watchdog goes on counting through a kexec.
const baseArgs = "console=ttyS0,115200 console=tty0 loglevel=5 printk.devkmsg=on panic=10 net.ifnames=0 " +
	"scsi_mod.scan=sync watchdog.stop_on_reboot=0 "

// Args returns the whole kernel command line, with an order's own arguments.
func (p Params) Args(own string) []string {
	if p.Job != "" {
		own += " bastion.job=" + p.Job
	}
	return append(strings.Fields(baseArgs+own),
		"bastion.cluster="+p.Cluster.String(),
		"bastion.node="+p.Node.String(),
		"bastion.mac="+p.MAC,
		"bastion.address="+p.Address.String(),
		"bastion.server="+p.Bastion.String(),
		"bastion.pin="+hex.EncodeToString(p.BastionKey),
		"bastion.kernel="+p.Kernel,
		"bastion.from="+p.From,
		"bastion.trial="+strconv.Itoa(p.Trial),
	)
}

// ParseParams reads a kernel command line.
func ParseParams(cmdline string) (p Params, err error) {
	values := map[string]string{}
	for arg := range strings.FieldsSeq(cmdline) {
		name, value, _ := strings.Cut(arg, "=")
		values[name] = value
	}
	p.Cluster = parse(values, "cluster", uuid.Parse, &err)
	p.Node = parse(values, "node", uuid.Parse, &err)
	p.MAC = parse(values, "mac", net.ParseMAC, &err).String()
	p.Address = parse(values, "address", netip.ParsePrefix, &err)
	p.Bastion = parse(values, "server", netip.ParseAddr, &err)
	p.BastionKey = parse(values, "pin", parsePin, &err)
	p.Trial = parse(values, "trial", strconv.Atoi, &err)
	p.Kernel, p.From, p.Job = values["bastion.kernel"], values["bastion.from"], values["bastion.job"]
	return p, err
}

func parse[T any](values map[string]string, name string, convert func(string) (T, error), errs *error) T {
	value, err := convert(values["bastion."+name])
	if err != nil {
		*errs = errors.Join(*errs, fmt.Errorf("kernel argument bastion.%s: %w", name, err))
	}
	return value
}

func parsePin(text string) (ed25519.PublicKey, error) {
	key, err := hex.DecodeString(text)
	if err == nil && len(key) != ed25519.PublicKeySize {
		err = errors.New("not an Ed25519 key")
	}
	return key, err
}

// Untried reports whether the kernel, or the way to it, may be why the node cannot start.
func (p Params) Untried() bool { return p.From == FromKexec || p.Trial != 0 }

// DiskMark is the GUID of the data partition of this node in this cluster.
func (p Params) DiskMark() uuid.UUID { return uuid.NewSHA1(p.Cluster, p.Node[:]) }
