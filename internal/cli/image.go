package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"bastionctl/images"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/config"
	"bastionctl/internal/host"
)

func (a *app) imageBuildCommand() *cobra.Command {
	var name, recipePath, output string
	cmd := command("build", "Build an image from a recipe, by default the stock Debian one", 0, func(ctx context.Context, _ []string) error {
		recipe, err := a.readRecipe(recipePath)
		if err != nil {
			return err
		}
		if err := host.RequireRoot(); err != nil {
			return err
		}
		if output != "" {
			return a.buildArchive(ctx, recipe, output)
		}
		if err := a.checkNameIsFree(ctx, name); err != nil {
			return err
		}
		return a.build(ctx, recipe, func(root string) error { return a.importDirectory(ctx, root, name) })
	})
	cmd.Flags().StringVar(&name, "name", "debian", "what to call the image")
	cmd.Flags().StringVar(&recipePath, "recipe", "", "a TOML file; what it leaves out is as in the stock recipe, and its packages are added")
	cmd.Flags().StringVar(&output, "output", "", "write a tar archive to import elsewhere; needs no daemon")
	cmd.MarkFlagsMutuallyExclusive("name", "output")
	return a.withJSON(cmd)
}

func (a *app) readRecipe(path string) (recipe images.Recipe, err error) {
	if err := config.Decode("the stock recipe", images.StockRecipe, &recipe); err != nil || path == "" {
		return recipe, err
	}
	text, err := a.readTyped(path)
	if err != nil {
		return recipe, err
	}
	stock := recipe.Packages
	recipe.Packages = nil
	if err := config.Decode(path, text, &recipe); err != nil {
		return recipe, err
	}
	recipe.Packages = append(stock, recipe.Packages...)
	if err := recipe.Validate(); err != nil {
		return recipe, fmt.Errorf("%s: %w", path, err)
	}
	return recipe, nil
}

// checkNameIsFree spares the admin a build that could not be kept.
func (a *app) checkNameIsFree(ctx context.Context, name string) error {
	existing, err := api.ListImages.Call(ctx, a.client, api.None{})
	if slices.ContainsFunc(existing, func(image api.Image) bool { return image.Name == name }) {
		return fmt.Errorf("an image is already named %s: choose another with --name", name)
	}
	return errors.Join(err, cluster.CheckImageName(name))
}

func (a *app) build(ctx context.Context, recipe images.Recipe, use func(root string) error) error {
	// The private parent keeps the image's setuid programs from this machine's users.
	dir, err := os.MkdirTemp("/var/tmp", "bastionctl-build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	root := filepath.Join(dir, "root")
	if err := images.Build(ctx, recipe, root, a.err); err != nil {
		return err
	}
	return use(root)
}

func (a *app) buildArchive(ctx context.Context, recipe images.Recipe, path string) error {
	archive, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer archive.Cleanup() //nolint:errcheck // nothing is left to clean once the file is in place
	if err := a.build(ctx, recipe, func(root string) error { return images.Pack(ctx, root, archive) }); err != nil {
		return err
	}
	if err := archive.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return a.show(map[string]string{"output": path}, func() { a.say("Wrote %s.", path) })
}

func (a *app) imageImportCommand() *cobra.Command {
	var name string
	cmd := command("import SOURCE --name NAME", "Make an image of a root file system: a directory, or a tar archive (- reads standard input)", 1, func(ctx context.Context, args []string) error {
		if err := cluster.CheckImageName(name); err != nil {
			return err
		}
		if info, err := os.Stat(args[0]); err == nil && info.IsDir() {
			return a.importDirectory(ctx, args[0], name)
		}
		archive, err := a.open(args[0])
		if err != nil {
			return err
		}
		defer archive.Close()
		return a.importArchive(ctx, archive, name)
	})
	cmd.Flags().StringVar(&name, "name", "", "what to call the image")
	require(cmd, "name")
	return a.withJSON(cmd)
}

func (a *app) importDirectory(ctx context.Context, root, name string) error {
	archive, packed := io.Pipe()
	defer archive.Close()
	go func() { packed.CloseWithError(images.Pack(ctx, root, packed)) }()
	return a.importArchive(ctx, archive, name)
}

func (a *app) importArchive(ctx context.Context, archive io.Reader, name string) error {
	meter := &meter{Reader: archive, board: a.board(), name: name, shown: time.Now()}
	image, err := a.client.Import(ctx, name, meter)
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
