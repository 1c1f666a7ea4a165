package daemon

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"bastionctl/images"
	"bastionctl/images/diff"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/systemd"
)

func (d *daemon) viewImage(i cluster.Image) api.Image {
	return api.Image{
		Name: i.Name, ID: i.ID.String(), Kernel: i.Kernel, KernelArgs: i.KernelArgs, Size: i.Size, Added: i.Added,
		Uses: append([]string{}, d.cluster.Uses(i.Name)...),
	}
}

func (d *daemon) listImages(context.Context, api.None) ([]api.Image, error) {
	return views(d.cluster.Images(), d.viewImage), nil
}

func (d *daemon) showImage(_ context.Context, name string) (detail api.ImageDetail, err error) {
	image, manifest, err := d.findImage(name)
	if err != nil {
		return detail, err
	}
	detail.Image = d.viewImage(image)
	root, rootErr := d.images.Root(image.ID)
	if detail.Compressed, err = d.images.StoredSize(manifest); cmp.Or(err, rootErr) != nil {
		return detail, cmp.Or(err, rootErr)
	}
	detail.Packages, err = diff.Installed(root)
	return detail, err
}

func (d *daemon) findImage(name string) (cluster.Image, *images.Manifest, error) {
	image, err := d.cluster.Image(name)
	if err != nil {
		return image, nil, err
	}
	manifest, err := d.images.Manifest(image.ID)
	return image, manifest, err
}

func (d *daemon) importImage(ctx context.Context, name string, archive io.Reader) (api.Image, error) {
	if err := cluster.CheckImageName(name); err != nil {
		return api.Image{}, err
	}
	draft, err := d.images.Import(ctx, archive)
	if err != nil {
		return api.Image{}, err
	}
	defer draft.Close()
	m := draft.Manifest
	image, err := d.cluster.AddImage(cluster.Image{Name: name, ID: draft.ID, Kernel: m.KernelVersion, KernelArgs: m.KernelArgs, Size: m.Root.Size()}, draft.Commit)
	return d.viewImage(image), err
}

func (d *daemon) exportImage(name string) (http.HandlerFunc, error) {
	_, manifest, err := d.findImage(name)
	if err != nil {
		return nil, err
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		// By the length, the caller can tell a copy that ended early.
		w.Header().Set("Content-Length", fmt.Sprint(manifest.Root.Size()))
		if _, err := io.Copy(w, d.images.Open(manifest.Root)); errors.Is(err, images.ErrDamaged) {
			d.cluster.Tell("problem", fmt.Sprintf("image %s: %v", name, err))
		}
	}, nil
}

func (d *daemon) captureImage(ctx context.Context, request api.Capture) (api.Image, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive, out := io.Pipe()
	defer archive.Close()
	failure := make(chan error, 1)
	go func() {
		err := d.askAgent(ctx, request.Node, "capture", out)
		failure <- err
		out.CloseWithError(err)
	}()
	image, err := d.importImage(ctx, request.Name, archive)
	select {
	case nodeErr := <-failure:
		return image, cmp.Or(nodeErr, err) // it says more than the archive's early end
	default:
		return image, err
	}
}

// askAgent runs one of our own commands on a node.
func (d *daemon) askAgent(ctx context.Context, name, command string, stdout io.Writer) error {
	n, err := d.oneNode(name)
	if err != nil {
		return err
	}
	if n.HostKey == nil {
		return fmt.Errorf("%s is %s, so it has no system to look at", n.Name, n.State)
	}
	if n.Adopted {
		return fmt.Errorf("%s runs a system of its own, which no image lies under: pack it with tar, and import that", n.Name)
	}
	stderr := head{limit: 2000}
	if err := d.command(n, systemd.AgentBinary+" "+command, stdout, &stderr).Run(ctx); err != nil {
		return fmt.Errorf("reading the system of %s, which is %s: %w: %q", n.Name, n.State, err, strings.TrimSpace(string(stderr.kept)))
	}
	return nil
}

func (d *daemon) diffImages(ctx context.Context, request api.Comparison) (difference api.Difference, err error) {
	var result diff.Result
	if request.Node != "" {
		result, err = d.diffNode(ctx, request.Node)
	} else {
		before, beforeErr := d.system(request.Before)
		after, afterErr := d.system(request.After)
		if err = cmp.Or(beforeErr, afterErr); err == nil {
			result, err = diff.Compare(ctx, before, after, func(string) bool { return false })
		}
	}
	return api.Difference{
		Packages: views(result.Packages, func(p diff.Package) api.PackageChange { return api.PackageChange(p) }),
		Files:    views(result.Files, func(f diff.File) api.FileChange { return api.FileChange(f) }),
	}, err
}

func (d *daemon) diffNode(ctx context.Context, name string) (result diff.Result, err error) {
	out := head{limit: 64 << 20}
	if err := d.askAgent(ctx, name, "changes", &out); err != nil {
		return result, err
	}
	if out.cut || bytes.Count(out.kept, []byte(",")) > 3_000_000 {
		return result, errors.New("the list of changes is too long: capture the node, and compare the images")
	}
	err = json.Unmarshal(out.kept, &result)
	return result, err
}

func (d *daemon) system(name string) (diff.System, error) {
	image, err := d.cluster.Image(name)
	if err != nil {
		return nil, err
	}
	root, err := d.images.Root(image.ID)
	return diff.Image(root), err
}

func (d *daemon) removeImages(_ context.Context, names []string) (removal api.Removal, err error) {
	err = d.cluster.RemoveImages(names, func(keep []images.Hash) (err error) {
		removal.Freed, err = d.images.Keep(keep)
		return err
	})
	return removal, err
}
