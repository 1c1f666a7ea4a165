package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"bastionctl/internal/config"
	"bastionctl/internal/durable"
	"bastionctl/internal/hostssh"
)

// Init completes cfg from what it finds on this machine, and writes it. It
// starts nothing.
func Init(ctx context.Context, cfg config.Config) (config.Config, error) {
	uplinks, err := defaultRoutes()
	if err != nil {
		return cfg, err
	}
	if cfg.Network.WAN == "" && len(uplinks) > 0 && uplinks[0] != cfg.Network.LAN {
		cfg.Network.WAN = uplinks[0]
	}
	// An sshd that has a port the users do not need stays on it.
	sshd, _ := hostssh.Read(ctx) // Check says what is wrong with it
	if i := slices.IndexFunc(sshd.Ports, func(port uint16) bool { return port != cfg.SSH.Port }); i >= 0 {
		cfg.SSH.AdminPort = sshd.Ports[i]
	}
	if err := cfg.Validate(); err != nil {
		return cfg, err
	}
	if err := Check(ctx, cfg); err != nil {
		return cfg, err
	}
	if _, err := os.Stat(config.Path); !errors.Is(err, fs.ErrNotExist) && !durable.Holds(config.Path, cfg.Marshal()) {
		return cfg, fmt.Errorf("%s exists and says something else: edit it, then run `bastionctl install`", config.Path)
	}
	return cfg, durable.WriteFile(config.Path, cfg.Marshal(), 0o644)
}
