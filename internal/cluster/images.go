package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"bastionctl/images"
	"bastionctl/internal/nodeset"
)

// previous stands for the image that a node ran before its present one.
const previous = "previous"

var imageName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckImageName refuses what cannot name an image.
func CheckImageName(name string) error {
	if !imageName.MatchString(name) || name == previous {
		return fmt.Errorf("%q cannot name an image: use up to 63 letters, digits, dots, hyphens and underscores, and not \"previous\"", name)
	}
	return nil
}

// AddImage names an image, calling store once the name is known to be free. A
// name never changes its meaning, so nodes that show the same name run the same bytes.
func (c *Cluster) AddImage(image Image, store func() error) (Image, error) {
	c.naming.Lock()
	defer c.naming.Unlock()
	c.mu.Lock()
	old, exists := c.images[image.Name]
	c.mu.Unlock()
	if exists && old.ID != image.ID {
		return Image{}, fmt.Errorf("a different image is already named %s: choose another with --name", image.Name)
	}
	if err := store(); err != nil || exists {
		return old, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	image.Added = c.Now()
	return image, c.commit(change{images: []Image{image}, events: []Event{c.event("", "image", "%s added, with kernel %s", image.Name, image.Kernel)}})
}

// RemoveImages forgets images that no node needs. Then it calls keep with those
// that remain, while none can be added.
func (c *Cluster) RemoveImages(names []string, keep func([]images.Hash) error) error {
	c.naming.Lock()
	defer c.naming.Unlock()
	var rest []images.Hash
	for _, image := range c.Images() {
		if !slices.Contains(names, image.Name) {
			rest = append(rest, image.ID)
		}
	}
	err := c.forgetImages(names)
	if errors.Is(err, syscall.ENOSPC) { // the record needs some of the room that the images free
		return errors.Join(keep(rest), c.forgetImages(names))
	} else if err != nil {
		return err
	}
	return keep(rest)
}

func (c *Cluster) forgetImages(names []string) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch := change{removedImages: names}
	for _, name := range names {
		_, unknown := c.image(name)
		if uses := c.uses(name); uses != nil {
			err = errors.Join(err, fmt.Errorf("%s is in use: %s", name, strings.Join(uses, "; ")))
		}
		err, ch.events = errors.Join(err, unknown), append(ch.events, c.event("", "image", "%s removed", name))
	}
	if err != nil {
		return fmt.Errorf("nothing was removed: %w", err)
	}
	return c.commit(ch)
}

// Uses says which nodes need an image, and for what.
func (c *Cluster) Uses(name string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.uses(name)
}

func (c *Cluster) uses(name string) (uses []string) {
	var users nodeset.Groups[string]
	for _, n := range c.sorted() {
		switch {
		case n.Good.ImageName == name || n.report.Running.ImageName == name:
			users.Add("run by ", n.Name)
		case n.Order.ImageName == name && (n.OrderOpen() || n.Turn.Released && n.link == nil): // given up for lost, it may yet be on trial
			users.Add("ordered for ", n.Name)
		case n.Rescue == name:
			users.Add("the rescue system of ", n.Name)
		case n.Previous.ImageName == name:
			users.Add("the previous image of ", n.Name)
		}
	}
	for use, nodes := range users.All() {
		uses = append(uses, use+nodes)
	}
	return uses
}

// Images returns every image, oldest first.
func (c *Cluster) Images() []Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.images), func(a, b Image) int { return a.Added.Compare(b.Added) })
}

// imageFor returns the image named, or else the one the node has, or the only one there is.
func (c *Cluster) imageFor(n Node, name string) (Image, error) {
	names := slices.Sorted(maps.Keys(c.images))
	switch {
	case len(names) == 0:
		return Image{}, errors.New("there is no image yet: bastionctl image build")
	case name == previous && n.Previous.Number == 0:
		return Image{}, fmt.Errorf("%s has run no other image", n.Name)
	case name == previous:
		name = n.Previous.ImageName
	case name != "":
	case n.Good.Number > 0:
		name = n.Good.ImageName
	case n.Order.Number > 0:
		name = n.Order.ImageName
	case len(names) == 1:
		name = names[0]
	default:
		return Image{}, fmt.Errorf("%s has no image yet: choose one with --image (%s)", n.Name, strings.Join(names, ", "))
	}
	return c.image(name)
}

// Image returns the image of that name.
func (c *Cluster) Image(name string) (Image, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.image(name)
}

func (c *Cluster) image(name string) (Image, error) {
	image, ok := c.images[name]
	if !ok {
		return Image{}, fmt.Errorf("no image is named %q: there are %s", name, cmp.Or(strings.Join(slices.Sorted(maps.Keys(c.images)), ", "), "none"))
	}
	return image, nil
}
