// Lab runs a virtual cluster. It needs root.
//
//	go run ./test/lab up [--vms N] [--light N] [--bastion-vm]
//	go run ./test/lab down
//	go run ./test/lab demo
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"bastionctl/test/lab/demo"
	"bastionctl/test/lab/rig"
)

const (
	usage = "usage: lab up [--vms N] [--light N] [--bastion-vm] | down | demo"
	isUp  = "The lab is up. Try: .lab/bastionctl status; ssh -F .lab/ssh_config bastion\n"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	root, err := rig.ModuleRoot(ctx)
	if err != nil {
		return err
	}
	options := rig.Options{Dir: filepath.Join(root, ".lab"), Out: os.Stdout}
	flags := flag.NewFlagSet("lab", flag.ExitOnError)
	flags.IntVar(&options.VMs, "vms", 0, "nodes that are VMs, BIOS and UEFI in turn")
	flags.IntVar(&options.Light, "light", 0, "nodes that are namespaces (2 if there are no others)")
	flags.BoolVar(&options.BastionVM, "bastion-vm", false, "run the bastion in a VM, as it does for --vms")
	if len(args) == 0 || flags.Parse(args[1:]) != nil || flags.NArg() > 0 || options.VMs < 0 || options.Light < 0 {
		return errors.New(usage)
	}
	if options.VMs+options.Light == 0 {
		options.Light = 2
	}
	switch args[0] {
	case "up":
		return up(ctx, options.Dir, args[1:])
	case "hold":
		return hold(ctx, options)
	case "down":
		return down(options.Dir)
	case "demo":
		return rig.With(ctx, rig.Options{VMs: 2, Slim: true, Out: os.Stdout}, demo.Run)
	}
	return errors.New(usage)
}

// up leaves the lab to a process of its own, and shows its output until it is up.
func up(ctx context.Context, dir string, args []string) error {
	if _, err := os.Stat(dir); err == nil {
		return errors.New("a lab is up already: go run ./test/lab down")
	}
	holder := exec.Command("/proc/self/exe", append([]string{"hold"}, args...)...)
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := holder.StdoutPipe()
	holder.Stderr = holder.Stdout
	if err := errors.Join(err, holder.Start()); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = holder.Process.Signal(syscall.SIGTERM) })()
	var seen bytes.Buffer
	if _, err := io.Copy(io.MultiWriter(os.Stdout, &seen), output); err != nil || !bytes.HasSuffix(seen.Bytes(), []byte(isUp)) {
		return errors.New("the lab did not come up")
	}
	return nil
}

// hold keeps a lab until it is told to stop. Its lock on the pid file shows that it lives.
func hold(ctx context.Context, options rig.Options) error {
	if err := os.Mkdir(options.Dir, 0o700); err != nil {
		return err
	}
	pid, err := os.Create(filepath.Join(options.Dir, "pid"))
	if err != nil {
		return err
	}
	defer pid.Close()
	_, err = fmt.Fprint(pid, os.Getpid())
	if err := errors.Join(err, unix.Flock(int(pid.Fd()), unix.LOCK_EX)); err != nil {
		return err
	}
	return rig.With(ctx, options, func(s rig.Script) {
		s.BringUp()
		s.Must(s.WriteHandles())
		fmt.Print(isUp)
		log, err := os.Create(filepath.Join(options.Dir, "lab.log"))
		s.Must(err)
		s.Must(errors.Join(unix.Dup2(int(log.Fd()), 1), unix.Dup2(int(log.Fd()), 2)))
		<-ctx.Done()
	})
}

func down(dir string) error {
	if f, err := os.Open(filepath.Join(dir, "pid")); err == nil {
		defer f.Close()
		text, _ := io.ReadAll(f)
		if pid, _ := strconv.Atoi(string(text)); pid > 0 && unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
			if err := errors.Join(syscall.Kill(pid, syscall.SIGTERM), unix.Flock(int(f.Fd()), unix.LOCK_SH)); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(dir)
}
