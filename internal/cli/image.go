package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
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
	return a.show(image, func() { a.say("Image %s is ready: %s, kernel %s.", image.Name, megabytes(image.Size), image.Kernel) })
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
			table(a, "IMAGE SIZE KERNEL ADDED", all, func(image api.Image) []string {
				return []string{image.Name, megabytes(image.Size), image.Kernel, image.Added.Local().Format(time.DateTime)}
			})
		})
	}))
}
