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

	server, err := newProxy(retire, client, log)
	if err == nil {
		err = server.Serve(ctx, listener)
	}
	if retire.Err() != nil {
		return nil
	}
	return err
}

// newProxy waits for the daemon, which holds the host keys. Meanwhile clients queue on the socket.
func newProxy(ctx context.Context, client *api.Client, log *slog.Logger) (*sshproxy.Server, error) {
	pems, err := patiently(ctx, client, api.GetHostKeys, api.None{})
	if err != nil {
		return nil, err
	}
	network, err := patiently(ctx, client, api.GetNetwork, api.None{})
	if err != nil {
		return nil, err
	}
	server := &sshproxy.Server{Gatekeeper: &gatekeeper{client: client, network: network}, Log: log}
	for _, pem := range pems {
		key, err := ssh.ParsePrivateKey(pem)
		if err != nil {
			return nil, fmt.Errorf("reading a host key: %w", err)
		}
		server.HostKeys = append(server.HostKeys, key)
	}
	return server, nil
}

// RunProxyParent is what systemd starts, with the socket as descriptor 3. It
// is there to be stopped in the proxy's place.
func RunProxyParent(ctx context.Context, log *slog.Logger) error {
	return superviseProxy(ctx, os.NewFile(3, "ssh socket"), nil, log)
}

func listenSSH(port uint16) (*os.File, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
	if err != nil {
		return nil, fmt.Errorf("opening the users' SSH port: %w: if sshd has it, move sshd or set another ssh.port", err)
	}
	defer l.Close()
	return l.File()
}

// superviseProxy keeps a proxy running, as user if that is set. When this
// process ends, however it does, the proxy retires and its sessions go on.
func superviseProxy(ctx context.Context, socket *os.File, user *syscall.Credential, log *slog.Logger) error {
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process
	for {
		cmd := exec.Command("/proc/self/exe", "proxy")
		cmd.Args[0] = "bastionctl"
		cmd.Stderr, cmd.ExtraFiles, cmd.Dir, cmd.Env = os.Stderr, []*os.File{socket}, "/", []string{}
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Credential: user,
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
			log.Error("the SSH proxy ended; starting it again", "error", err)
			time.Sleep(time.Second)
		}
	}
}
