package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/api"
	"bastionctl/internal/sshproxy"
)

// RunProxy is the SSH proxy's process. It has no rights but to ask the daemon,
// and is handed its socket as descriptor 3. SIGHUP makes it take no more
// logins, and end when its sessions have.
func RunProxy(ctx context.Context, client *api.Client, log *slog.Logger) error {
	if os.Geteuid() == 0 {
		return errors.New("the proxy does not run as root: `bastionctl install` and `bastionctl serve` start it")
	}
	socket := os.NewFile(3, "ssh socket")
	listener, err := net.FileListener(socket)
	if err := errors.Join(err, socket.Close()); err != nil {
		return err
	}
	retire, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(retire, func() { listener.Close() })

	pems, err := api.GetHostKeys.Call(retire, client, api.None{})
	if err != nil {
		return err
	}
	server := &sshproxy.Server{Gatekeeper: gatekeeper{client}, Log: log}
	for _, pem := range pems {
		key, err := ssh.ParsePrivateKey(pem)
		if err != nil {
			return fmt.Errorf("reading a host key: %w", err)
		}
		server.HostKeys = append(server.HostKeys, key)
	}
	return server.Serve(ctx, listener)
}

type gatekeeper struct{ client *api.Client }

func (g gatekeeper) Check(ctx context.Context, login sshproxy.Login) error {
	_, err := api.CheckLogin.Call(ctx, g.client, api.Login(login))
	return err
}

func (g gatekeeper) Admit(ctx context.Context, login sshproxy.Login, proxyKey []byte) (sshproxy.Route, error) {
	route, err := api.AdmitLogin.Call(ctx, g.client, api.Admission{Login: api.Login(login), ProxyKey: proxyKey})
	return sshproxy.Route(route), err
}

func listenSSH(port uint16) (*os.File, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
	if err != nil {
		return nil, fmt.Errorf("opening the users' SSH port: %w: if sshd has it, move sshd or set another ssh.port", err)
	}
	defer l.Close()
	return l.File()
}

// superviseProxy does for a foreground daemon what systemd does otherwise.
// When the daemon ends, however it does, the proxy retires and its sessions go on.
func (d *daemon) superviseProxy(ctx context.Context, socket *os.File) error {
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process
	for {
		cmd := exec.Command("/proc/self/exe", "proxy")
		cmd.Args[0] = "bastionctl"
		cmd.Stderr, cmd.ExtraFiles, cmd.Dir, cmd.Env = os.Stderr, []*os.File{socket}, "/", []string{}
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: uint32(d.proxy.UID), Gid: uint32(d.proxy.GID)},
			Pdeathsig:  syscall.SIGHUP,
			Setsid:     true,
		}
		if err := cmd.Start(); err != nil {
			return fmt.Errorf("starting the SSH proxy: %w", err)
		}
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		select {
		case <-ctx.Done():
			return nil
		case err := <-ended:
			d.log.Error("the SSH proxy ended; starting it again", "error", err)
			time.Sleep(time.Second)
		}
	}
}
