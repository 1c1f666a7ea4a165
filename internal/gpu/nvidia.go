// Package gpu finds out which of a node's GPUs are free.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"bastionctl/internal/run"
)

// Count is a node's GPUs. A card of which anything is unknown is not free.
type Count struct {
	Total int `json:"total"`
	Free  int `json:"free"`
	Held  int `json:"held"` // whose memory is in use, or unknown
}

const query = "index,uuid,name,pci.bus_id,driver_version,memory.total,memory.used,utilization.gpu," +
	"temperature.gpu,power.draw,fan.speed,mig.mode.current,ecc.errors.uncorrected.volatile.total"

// The columns of query that tell a free card.
const (
	columns           = 13
	columnUUID        = 1
	columnMemoryUsed  = 6
	columnUtilization = 7
	columnMIG         = 11
)

// idleMemory, in MiB, is more than the driver holds and less than a CUDA
// context. With MIG, the driver holds some for each instance.
const (
	idleMemory    = 64
	idleMIGMemory = 256
)

// probe finds no cards, and no fault, on a node without NVIDIA's tool.
func probe(ctx context.Context) (Count, error) {
	out, err := run.Output(ctx, "nvidia-smi", "--query-gpu="+query, "--format=csv,noheader,nounits")
	if errors.Is(err, exec.ErrNotFound) {
		return Count{}, nil
	}
	// The tool complains on stdout, so that says more than its exit status.
	count, parseErr := parse(out)
	if parseErr != nil {
		return Count{}, parseErr
	}
	if err != nil {
		return Count{}, err
	}
	return count, nil
}

func parse(out string) (count Count, err error) {
	for line := range strings.Lines(strings.TrimSpace(out)) {
		fields := strings.Split(strings.TrimSpace(line), ", ")
		if len(fields) != columns || !strings.HasPrefix(fields[columnUUID], "GPU-") {
			return Count{}, fmt.Errorf("nvidia-smi says: %.200s", strings.TrimSpace(line))
		}
		count.Total++
		memory, memoryErr := strconv.ParseUint(fields[columnMemoryUsed], 10, 32)
		if memoryErr != nil || memory >= idleMemory && fields[columnMIG] != "Enabled" || memory >= idleMIGMemory {
			count.Held++
		} else if fields[columnUtilization] == "0" && fields[columnMIG] != "Enabled" {
			count.Free++
		}
	}
	return count, nil
}
