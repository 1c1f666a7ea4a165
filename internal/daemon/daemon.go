// Package daemon wires the subjects together into `bastionctl serve`.
package daemon

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"bastionctl/images"
	"bastionctl/internal/accounts"
	"bastionctl/internal/cluster"
	"bastionctl/internal/config"
	"bastionctl/internal/host"
	"bastionctl/internal/keys"
	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

type daemon struct {
	cfg     config.Config
	log     *slog.Logger
	cluster *cluster.Cluster
	images  *images.Store
	keeper  *keeper
	side    sideServices
	binary  wire.Binary
	key     ed25519.PrivateKey // nodes pin it
	userCA  ed25519.PrivateKey // nodes' sshd trusts it
	proxy   accounts.User
}

// softMemory has the collector work harder before an import of many files doubles the heap.
const softMemory = 384 << 20

// Run serves the cluster until ctx ends. With ownProxy it also starts the SSH
// proxy, which is otherwise systemd's job.
func Run(ctx context.Context, cfg config.Config, ownProxy bool, log *slog.Logger) (err error) {
	if err := host.Check(ctx, cfg); err != nil {
		return err
	}
	if err := os.MkdirAll(host.StateDir, 0o700); err != nil {
		return err
	}
	debug.SetMemoryLimit(softMemory)
	d := &daemon{cfg: cfg, log: log}
	var pool pxe.Range
	pool.First, pool.Last = cfg.Network.PoolRange()
	// The store's lock comes first: it keeps a second daemon from touching anything.
	d.cluster, err = cluster.Open(cluster.Options{
		Path: filepath.Join(host.StateDir, "cluster.db"), Network: cfg.Network.Address, Pool: pool, Now: time.Now, Log: log, KernelArgs: cfg.KernelArgs,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.cluster.Close()) }()
	if err := d.prepare(ctx); err != nil {
		return err
	}
	return d.serve(ctx, ownProxy)
}

func (d *daemon) prepare(ctx context.Context) error {
	var errs [6]error
	d.images, errs[0] = images.OpenStore(filepath.Join(host.StateDir, "images"))
	d.key, errs[1] = keys.Ensure(filepath.Join(keyDir, "bastion"))
	d.userCA, errs[2] = keys.Ensure(filepath.Join(keyDir, "user_ca"))
	d.binary, errs[3] = wire.OwnBinary()
	d.proxy, errs[4] = accounts.EnsureService(ctx, host.ProxyUser)
	errs[5] = errors.Join(accounts.EnsureGroup(ctx), adoptHostKeys(ctx), os.MkdirAll(d.cfg.Storage.Homes, 0o755))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if err := host.NetworkUp(ctx, d.cfg); err != nil {
		return err
	}
	d.keeper = &keeper{cfg: d.cfg, cluster: d.cluster, userCA: keys.Public(d.userCA), urged: make(chan struct{}, 1)}
	d.keeper.sync(ctx)
	return nil
}

// serve opens every listener before it serves any.
func (d *daemon) serve(ctx context.Context, ownProxy bool) error {
	apiListener, err := listenAPI()
	if err != nil {
		return err
	}
	defer apiListener.Close()
	nodeListener, err := d.listenNodes()
	if err != nil {
		return err
	}
	defer nodeListener.Close()
	var proxySocket *os.File
	if ownProxy {
		if proxySocket, err = listenSSH(d.cfg.SSH.Port); err != nil {
			return err
		}
		defer proxySocket.Close()
	}
	netboot, err := pxe.Listen(pxe.Config{
		Interface: d.cfg.Network.LAN, Address: d.cfg.Network.Address, Domain: d.cfg.Network.DomainName(), Inventory: newInventory(d), Pool: d.cluster, Log: d.log,
	})
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return netboot.Serve(ctx) })
	group.Go(func() error { return d.serveHTTP(ctx, apiListener, d.apiHandler()) })
	group.Go(func() error { return d.serveHTTP(ctx, nodeListener, d.nodeHandler()) })
	group.Go(func() error { d.side.keep(ctx, "DNS", d.openDNS); return nil })
	group.Go(func() error { d.side.keep(ctx, "time", d.openTime); return nil })
	group.Go(func() error { d.keeper.run(ctx); return nil })
	group.Go(func() error { d.cluster.Run(ctx, d.wake); return nil })
	if ownProxy {
		group.Go(func() error {
			return superviseProxy(ctx, proxySocket, &syscall.Credential{Uid: uint32(d.proxy.UID), Gid: uint32(d.proxy.GID)}, d.log)
		})
	}
	d.cluster.Tell("started", "the daemon is running")
	if _, err := sd.SdNotify(false, sd.SdNotifyReady); err != nil {
		d.log.Warn("telling systemd that the daemon is ready", "error", err)
	}
	return group.Wait()
}

type connKey struct{}

func (d *daemon) serveHTTP(ctx context.Context, l net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: wire.Silence,
		IdleTimeout:       time.Minute,
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelDebug),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
