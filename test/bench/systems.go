package main

import (
	"bastionctl/images"
	"bastionctl/test/lab/rig"
)

// change is two real systems, as directories.
type change struct{ name, before, after string }

// otherKernel replaces the stock kernel with the newest other one of its series.
const otherKernel = `apt-get update; stock=$(ls /lib/modules)
other=$(apt-cache pkgnames "linux-image-${stock%%-*}-" | grep -E -- '-[0-9]+-amd64$' | grep -v "$stock" | sort -V | tail -1)
INITRD=No apt-get -y --no-install-recommends install "$other"; apt-get -y purge "linux-image-$stock"
apt-get clean; rm -rf /var/lib/apt/lists/*`

// changes returns what an admin does to an image. Building them takes ten minutes, once.
func changes(s rig.Script) []change {
	nvidia, err := rig.StockPlan("debian-nvidia")
	s.Must(err)
	older := nvidia[1]
	older.Packages = []string{"linux-headers-amd64", "nvidia-tesla-470-kernel-dkms", "nvidia-tesla-470-smi", "nvidia-persistenced", "libnvidia-tesla-470-cuda1"}
	rebuilt, err := s.Rebuilt(s.Ctx)
	s.Must(err)
	stock := variant(s, "stock")
	return []change{
		{"nine packages added", stock, variant(s, "packages", images.Recipe{Packages: []string{"htop", "jq", "tree", "strace", "lsof", "ncdu", "screen", "file", "bc"}})},
		{"kernel upgrade", variant(s, "kernel", images.Recipe{Commands: []string{otherKernel}}), stock},
		{"driver change", variant(s, "nvidia470", older), variant(s, "nvidia", nvidia[1])},
		{"rebuild with no change", stock, rebuilt},
	}
}

func variant(s rig.Script, name string, recipes ...images.Recipe) string {
	root, err := s.Variant(s.Ctx, name, recipes...)
	s.Must(err)
	return root
}
