package node

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"bastionctl/internal/wire"
)

// bootLog holds init's messages for the bastion: each once, since init tries for ever.
var bootLog struct {
	sync.Mutex
	lines []string
}

func bootLines() []string {
	bootLog.Lock()
	defer bootLog.Unlock()
	return slices.Clip(bootLog.lines)
}

// BootLogger returns a logger for init, whose messages also reach the node's timeline.
func BootLogger(console slog.Handler) *slog.Logger { return slog.New(bootHandler{console}) }

type bootHandler struct{ slog.Handler }

func (h bootHandler) Handle(ctx context.Context, record slog.Record) error {
	line := record.Message
	record.Attrs(func(a slog.Attr) bool {
		line += fmt.Sprintf(", %s: %v", a.Key, a.Value)
		return true
	})
	line = line[:min(len(line), 500)]
	bootLog.Lock()
	if len(bootLog.lines) < wire.MaxLines && !slices.ContainsFunc(bootLog.lines, func(old string) bool { return wire.Gist(old) == wire.Gist(line) }) {
		bootLog.lines = append(bootLog.lines, line)
	}
	bootLog.Unlock()
	return h.Handler.Handle(ctx, record)
}
