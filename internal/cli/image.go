package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/images"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
)

func (a *app) imageImportCommand() *cobra.Command {
	var name string
	cmd := command("import SOURCE --name NAME", "Make an image of a root file system or a container image", 1, func(ctx context.Context, args []string) error {
		if err := cluster.CheckImageName(name); err != nil {
			return err
		}
		return a.importImage(ctx, args[0], name)
	})
	cmd.Long = cmd.Short + ".\nSOURCE is a directory, an archive, - for one on standard input, or HOST/NAME:TAG in a registry."
	cmd.Flags().StringVar(&name, "name", "", "what to call the image")
	require(cmd, "name")
	return a.withJSON(cmd)
}

func (a *app) importImage(ctx context.Context, source, name string) error {
	scratch, err := images.ScratchDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive, out := io.Pipe()
	// The source may be standard input, whose Read nothing can interrupt.
	context.AfterFunc(ctx, func() { out.CloseWithError(context.Cause(ctx)) })
	go func() { out.CloseWithError(images.Archive(ctx, source, a.in, scratch, out)) }()
	image, err := a.client.Import(ctx, name, &meter{Reader: bufio.NewReaderSize(archive, 1<<20), board: a.board(), name: name, shown: time.Now()})
	if err != nil {
		return err
	}
	return a.showNew(image)
}

func (a *app) showNew(image api.Image) error {
	return a.show(image, func() { a.say("Image %s is ready: %s, kernel %s.", image.Name, megabytes(image.Size), image.Kernel) })
}

func (a *app) imageCaptureCommand() *cobra.Command {
	var request api.Capture
	cmd := command("capture NODE --name NAME", "Make an image of a node's system as it is now", 1, func(ctx context.Context, args []string) error {
		request.Node = args[0]
		if err := a.checkNameIsFree(ctx, request.Name); err != nil {
			return err
		}
		a.board().show([]row{{request.Name, "capturing", "reading all of " + request.Node + "'s system"}})
		image, err := api.CaptureImage.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		return a.showNew(image)
	})
	cmd.Flags().StringVar(&request.Name, "name", "", "what to call the image")
	require(cmd, "name")
	return a.withJSON(cmd)
}

func megabytes(size int64) string { return fmt.Sprintf("%.0f MB", float64(size)/1e6) }

// meter shows how much of an archive has been read.
type meter struct {
	io.Reader
	board *board
	name  string
	read  int64
	shown time.Time
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if m.read += int64(n); time.Since(m.shown) > time.Second {
		m.shown = time.Now()
		m.board.show([]row{{m.name, "importing", megabytes(m.read) + " read"}})
	}
	return n, err
}

func (a *app) imageListCommand() *cobra.Command {
	return a.withJSON(command("list", "List the images", 0, func(ctx context.Context, _ []string) error {
		all, err := api.ListImages.Call(ctx, a.client, api.None{})
		if err != nil {
			return err
		}
		return a.show(all, func() {
			table(a, "IMAGE SIZE KERNEL ADDED USE", all, func(image api.Image) []string {
				return []string{image.Name, megabytes(image.Size), image.Kernel, image.Added.Local().Format(time.DateTime), use(image)}
			})
		})
	}))
}

func use(image api.Image) string { return cmp.Or(strings.Join(image.Uses, "; "), "none") }

func (a *app) imageShowCommand() *cobra.Command {
	return a.withJSON(command("show IMAGE", "Describe an image; --json lists its packages", 1, func(ctx context.Context, args []string) error {
		image, err := api.ShowImage.Call(ctx, a.client, args[0])
		if err != nil {
			return err
		}
		return a.show(image, func() {
			a.say("Image     %s\nId        %s\nAdded     %s", image.Name, image.ID, image.Added.Local().Format(time.DateTime))
			a.say("Size      %s, compressed %s", megabytes(image.Size), megabytes(image.Compressed))
			a.say("Kernel    %s\nPackages  %d\nUse       %s", strings.TrimSpace(image.Kernel+" "+image.KernelArgs), len(image.Packages), use(image.Image))
		})
	}))
}

func (a *app) imageRemoveCommand() *cobra.Command {
	var yes bool
	cmd := command("remove IMAGE...", "Remove images that no node needs, and free their space", 1, func(ctx context.Context, names []string) error {
		if !yes {
			if err := a.ask(ctx, "This deletes "+strings.Join(names, ", ")+" for good. Go on?"); err != nil {
				return err
			}
		}
		removal, err := api.RemoveImages.Call(ctx, a.client, names)
		if err != nil {
			return err
		}
		return a.show(removal, func() { a.say("Removed %s, which freed %s.", strings.Join(names, ", "), megabytes(removal.Freed)) })
	})
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return a.withJSON(cmd)
}
