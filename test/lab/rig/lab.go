// Package rig builds a virtual cluster: a switch, a bastion, nodes, and one
// machine outside. It has no way to the network of the machine that runs it.
package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"bastionctl/internal/run"
	"bastionctl/test/tinyroot"
)

// The lab's addresses.
const (
	BastionWAN = "198.51.100.1"
	BastionLAN = "10.20.0.1"
	OutsideIP  = "198.51.100.2"
)

// Options say which machines a lab has. Nodes are named gpu01, gpu02, …, VMs first.
type Options struct {
	Dir        string // for disks and logs, removed at Close; by default a temporary one
	VMs, Light int
	BastionVM  bool // implied by VM nodes, which need a real NFS server
	NoNFS      bool // unless they get their homes from QEMU, which is much faster
	Slim       bool // images are shared without manuals, firmware and the drivers of other hardware
	Out        io.Writer

	Megabits int      // the speed of every port of a machine in namespaces, each way; 0 for no limit
	Far      []string // light nodes on a second switch, which one link joins to the first
}

// Lab is a cluster whose bastion is on and has not been set up, and whose
// nodes are off and blank.
type Lab struct {
	Options
	Nodes   []*Node
	Outside Shell // root on a machine that knows the bastion's host key, with demo's and the admin's keys
	Admin   Shell // root on the bastion, where /mnt shows Share

	cache    cache
	switches *box
	outside  *box
	bastion  *box

	mu      sync.Mutex // guards closers
	closers []func()
}

// Start builds the binary and the cache if need be, and switches the lab on.
func Start(ctx context.Context, options Options) (*Lab, error) {
	options.BastionVM = options.BastionVM || options.VMs > 0 && !options.NoNFS
	l := &Lab{Options: options}
	if l.Dir == "" {
		var err error
		if l.Dir, err = os.MkdirTemp("/var/tmp", "bastionctl-lab-"); err != nil {
			return nil, err
		}
	}
	l.onClose(func() { os.RemoveAll(l.Dir) })
	if err := l.start(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context) (err error) {
	if err := errors.Join(os.Mkdir(l.Share(""), 0o755), os.Mkdir(l.path("homes"), 0o755), build(ctx, l.Share(""))); err != nil {
		return err
	}
	if l.cache, err = openCache(ctx, l.Share("bastionctl"), l.Out); err != nil {
		return err
	}
	if err := os.WriteFile(l.Share("tiny.tar"), tinyroot.Tar(tinyroot.Files()), 0o644); err != nil {
		return err
	}
	for i := range l.VMs + l.Light {
		l.Nodes = append(l.Nodes, newNode(l, i))
	}
	for _, step := range []func(context.Context) error{l.startSwitches, l.startOutside, l.startBastion} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) path(name ...string) string { return filepath.Join(append([]string{l.Dir}, name...)...) }

// Share returns where to put a file for the bastion to see in /mnt.
func (l *Lab) Share(name string) string { return l.path("share", name) }

func (l *Lab) onClose(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closers = append(l.closers, f)
}

// Close removes every trace of the lab but its cache.
func (l *Lab) Close() {
	l.mu.Lock()
	closers := l.closers
	l.closers = nil
	l.mu.Unlock()
	for _, f := range slices.Backward(closers) {
		f()
	}
}

// Host returns a shell with this machine's programs and files, on the lab's switch.
func (l *Lab) Host() Shell { return l.switches.shell("host#") }

// Logs returns the end of each machine's console or log.
func (l *Lab) Logs() string {
	files, _ := filepath.Glob(l.path("*.log"))
	tails, _ := run.Output(context.Background(), "tail", append([]string{"--verbose", "--lines=40"}, files...)...)
	return tails
}

// machine starts a box with a root of its own, which lasts as long as the lab.
func (l *Lab) machine(system, name string, binds ...string) (*box, error) {
	b, err := newBox(nil, append([]string{system, l.path(name), l.Share(""), "/mnt"}, binds...)...)
	if err != nil {
		return nil, err
	}
	l.onClose(b.close)
	return b, b.sh("hostname %s; ip link set lo up", name)
}

// startOutside gives the outside a route into the cluster, so that only the
// firewall stands in its way, and a web server that tells callers their address.
func (l *Lab) startOutside(context.Context) (err error) {
	if l.outside, err = l.machine(l.cache.path("bastion"), "outside"); err != nil {
		return err
	}
	l.Outside = l.outside.shell("laptop$")
	if err := l.PlugOutside("eth0", "52:54:00:ff:00:02"); err != nil {
		return err
	}
	if err := l.outside.sh("ip address add %s/24 dev eth0; ip route add 10.20.0.0/16 via %s", OutsideIP, BastionWAN); err != nil {
		return err
	}
	var listener net.Listener
	if err := l.outside.onNetwork(func() (err error) { listener, err = net.Listen("tcp4", OutsideIP+":80"); return err }); err != nil {
		return err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprintln(w, "hello,", caller)
	})}
	l.onClose(func() { server.Close() })
	go server.Serve(listener) //nolint:errcheck // it returns when the lab closes
	return nil
}

// PlugOutside gives the outside machine a further card on its network.
func (l *Lab) PlugOutside(iface, mac string) error {
	return l.plug(l.outside, "outside-"+iface, wan, iface, mac)
}

// Stranger plugs a machine that is no node into the cluster's switch, with no address.
func (l *Lab) Stranger(name, mac string) (Shell, error) {
	return l.StrangerOf(l.cache.path("bastion"), name, mac)
}

// StrangerOf is Stranger with another system than the bastion's, such as a Variant.
func (l *Lab) StrangerOf(system, name, mac string) (Shell, error) {
	b, err := l.machine(system, name)
	if err != nil {
		return Shell{}, err
	}
	return b.shell(name + "#"), l.plug(b, name, lan, "eth0", mac)
}
