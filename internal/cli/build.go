package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"bastionctl/images"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/config"
	"bastionctl/internal/host"
)

func (a *app) imageBuildCommand() *cobra.Command {
	var name, recipe, from, output string
	cmd := command("build", "Build an image from a recipe, by default the stock Debian one", 0, func(ctx context.Context, _ []string) error {
		plan, err := a.readPlan(recipe)
		if err != nil {
			return err
		}
		if last := plan[len(plan)-1]; from != "" && (last.Suite != "" || last.Mirror != "" || last.SecurityMirror != nil) {
			return errors.New("--from keeps the image's system, so it needs a --recipe that sets no suite or mirror")
		}
		if err := host.RequireRoot(); err != nil {
			return err
		}
		if output != "" {
			return a.buildArchive(ctx, plan, from, output)
		}
		if name == "" && slices.Contains(images.StockRecipes(), recipe) {
			name = recipe
		}
		name = cmp.Or(name, images.DefaultRecipe)
		if err := a.checkNameIsFree(ctx, name); err != nil {
			return err
		}
		return a.build(ctx, plan, from, func(root string) error { return a.importImage(ctx, root, name) })
	})
	cmd.Flags().StringVar(&name, "name", "", "what to call the image (default: as the stock recipe, or else debian)")
	cmd.Flags().StringVar(&recipe, "recipe", images.DefaultRecipe, "a TOML file, or one of "+strings.Join(images.StockRecipes(), ", "))
	cmd.Flags().StringVar(&from, "from", "", "an image to start from, in place of a fresh system")
	cmd.Flags().StringVar(&output, "output", "", "write a tar archive to import elsewhere; needs no daemon")
	cmd.MarkFlagsMutuallyExclusive("name", "output")
	return a.withJSON(cmd)
}

func (a *app) readPlan(recipe string) (images.Plan, error) {
	text, stockErr := images.StockRecipe(recipe)
	if stockErr != nil {
		var err error
		if text, err = a.readTyped(recipe); err != nil {
			return nil, fmt.Errorf("%w, and %w", err, stockErr)
		}
	}
	return images.ReadPlan(recipe, text, filepath.Dir(recipe), config.Decode)
}

// checkNameIsFree spares the admin a build that could not be kept.
func (a *app) checkNameIsFree(ctx context.Context, name string) error {
	existing, err := api.ListImages.Call(ctx, a.client, api.None{})
	if slices.ContainsFunc(existing, func(image api.Image) bool { return image.Name == name }) {
		return fmt.Errorf("an image is already named %s: choose another with --name", name)
	}
	return errors.Join(err, cluster.CheckImageName(name))
}

func (a *app) build(ctx context.Context, plan images.Plan, from string, use func(root string) error) error {
	dir, err := images.ScratchDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	root := filepath.Join(dir, "root")
	if from == "" {
		err = images.Build(ctx, plan, root, a.err)
	} else if err = a.unpackImage(ctx, from, root); err == nil {
		err = images.Extend(ctx, plan[1:], root, a.err)
	}
	if err != nil {
		return err
	}
	return use(root)
}

func (a *app) unpackImage(ctx context.Context, name, root string) error {
	file, err := os.Create(root + ".erofs")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(a.client.Export(ctx, name, file), file.Close()); err != nil {
		return err
	}
	return images.Unpack(ctx, file.Name(), root, a.err)
}

func (a *app) buildArchive(ctx context.Context, plan images.Plan, from, path string) error {
	archive, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer archive.Cleanup() //nolint:errcheck // nothing is left to clean once the file is in place
	if err := a.build(ctx, plan, from, func(root string) error { return images.Pack(ctx, root, archive) }); err != nil {
		return err
	}
	if err := archive.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return a.show(map[string]string{"output": path}, func() { a.say("Wrote %s.", path) })
}
