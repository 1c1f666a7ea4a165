package rig

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"bastionctl/images"
	"bastionctl/internal/config"
	"bastionctl/internal/run"
)

// Variant returns the directory of the stock system after some more recipes.
// It is built once, and kept in the cache.
func (l *Lab) Variant(ctx context.Context, name string, recipes ...images.Recipe) (string, error) {
	return l.cachedTree(name, recipes, func(root string, log *os.File) error {
		if err := run.Quietly(ctx, "sh", "-ec", `mkdir "$1"; tar -C "$1" -xf "$0" --numeric-owner --xattrs --xattrs-include='*'`, l.cache.path("debian.tar"), root); err != nil {
			return err
		}
		return images.Extend(ctx, recipes, root, log)
	})
}

// Rebuilt returns the directory of the stock system, built a second time from nothing.
func (l *Lab) Rebuilt(ctx context.Context) (string, error) {
	plan, err := StockPlan(images.DefaultRecipe)
	if err != nil {
		return "", err
	}
	return l.cachedTree("rebuilt", nil, func(root string, log *os.File) error { return images.Build(ctx, plan, root, log) })
}

// StockPlan returns a stock recipe after its bases.
func StockPlan(name string) (images.Plan, error) {
	text, err := images.StockRecipe(name)
	if err != nil {
		return nil, err
	}
	return images.ReadPlan(name, text, "", config.Decode)
}

func (l *Lab) cachedTree(name string, recipes images.Plan, build func(root string, log *os.File) error) (string, error) {
	described, err := json.Marshal(recipes)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(described)
	root := l.cache.path(fmt.Sprintf("%s-%x", name, sum[:4]))
	if _, err := os.Stat(root); err == nil {
		return root, nil
	}
	fmt.Fprintf(l.Out, "Building %s, once.\n", root)
	log, err := os.Create(root + ".log")
	if err != nil {
		return "", err
	}
	defer log.Close()
	draft := root + ".draft"
	if err := errors.Join(os.RemoveAll(draft), build(draft, log)); err != nil {
		return "", fmt.Errorf("%w (see %s)", err, log.Name())
	}
	return root, os.Rename(draft, root)
}
