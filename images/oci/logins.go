package oci

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
)

// podmanLogins reads containers-auth.json(5). The library does not look where
// `sudo podman login` saves it, nor anywhere if Docker has a file of its own.
type podmanLogins struct{}

func (podmanLogins) Resolve(repository authn.Resource) (authn.Authenticator, error) {
	file := fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid())
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		file = dir + "/containers/auth.json"
	}
	file = cmp.Or(os.Getenv("REGISTRY_AUTH_FILE"), file)
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return authn.Anonymous, nil
	}
	var saved struct{ Auths map[string]authn.AuthConfig }
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the logins in %s: %w", file, err)
	}
	// A login may be for a repository, a namespace or the whole registry.
	for scope := strings.Replace(repository.String(), "index.docker.io/", "docker.io/", 1); scope != "."; scope = path.Dir(scope) {
		if login := saved.Auths[scope]; login != (authn.AuthConfig{}) {
			return authn.FromConfig(login), nil
		}
	}
	return authn.Anonymous, nil
}
