package main

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"bastionctl/test/lab/rig"
)

const memoryLimit = 512 // MiB

// benchImport times imports into an empty store, beside tar, mkfs.erofs and zstd on both cores. Both end with a sync.
func benchImport(s rig.Script) (results []result) {
	s.BringUp()
	host := s.Host()
	s.Must(s.ShareImage("stock", nil))
	s.Do(host, "cd "+s.Share("")+"; gzip -k stock.tar; zstd -q stock.tar; xz -k -1 -T0 stock.tar; chmod 644 stock.*")
	race := func(name, file string, rounds int) float64 {
		times := medians(rounds, func() float64 {
			defer s.Do(s.Admin, "bastionctl image remove timed --yes; sync")
			return timed(s, s.Admin, "bastionctl image import /mnt/"+file+" --name timed")()
		}, func() float64 {
			defer s.Do(host, "rm -r "+s.Dir+"/peer; sync")
			return timed(s, host, fmt.Sprintf(`mkdir -p %[1]s/peer/root && cd %[1]s/peer && tar -C root -xf %s --numeric-owner --xattrs &&
				mkfs.erofs --quiet image root && zstd -q -3 -T0 image && sync image.zst`, s.Dir, s.Share(file)))()
		})
		results = append(results, compare("import of "+name, "s", times[0], times[1], 1))
		return times[0]
	}
	for _, file := range []string{"stock.tar", "stock.tar.zst", "stock.tar.gz", "stock.tar.xz"} {
		race(file, file, 3)
	}
	var perGB []float64
	for _, gigabytes := range []int{1, 2, 4} {
		grown(s, "grown", gigabytes)
		perGB = append(perGB, race(fmt.Sprint(gigabytes, " GB"), "grown.tar", 1)/float64(gigabytes))
	}
	s.Do(s.Outside, "ssh demo@bastion tmux new -d sleep 1h")
	s.Do(s.Admin, "bastionctl image import /mnt/grown.tar --name grown; bastionctl reimage gpu01 --image grown --when-idle --yes --timeout 1s; true")
	s.Eventually(s.Admin, "bastionctl status | grep 'waits until idle'")
	const peak = `awk '/VmHWM/ {print $2 / 1024}' /proc/$(pgrep -f 'bastionctl %s$')/status`
	return append(results,
		compare("import of 4 GB, for each GB, beside 1 GB", "s", perGB[2], perGB[0], 0.8),
		compare("most memory of the daemon", "MiB", number(s, s.Admin, fmt.Sprintf(peak, "serve")), memoryLimit, 1),
		compare("most memory of the agent", "MiB", number(s, s.Nodes[0].Root(), fmt.Sprintf(peak, "agent")), memoryLimit, 1),
	)
}

// grown shares the stock image with its own files added again under /opt until
// it has the size. Each round adds its number to every byte, so no piece repeats.
func grown(s rig.Script, name string, gigabytes int) {
	s.Must(s.ShareImage("seed", nil))
	file, err := os.Create(s.Share(name + ".tar"))
	s.Must(err)
	defer file.Close()
	buffered := bufio.NewWriterSize(file, 1<<20)
	out, left := tar.NewWriter(buffered), int64(gigabytes)*1e9
	for round := 0; left > 0; round++ {
		seed, err := os.Open(s.Share("seed.tar"))
		s.Must(err)
		for in := tar.NewReader(bufio.NewReaderSize(seed, 1<<20)); round == 0 || left > 0; {
			h, err := in.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			content, readErr := io.ReadAll(in)
			if s.Must(errors.Join(err, readErr)); round > 0 && h.Typeflag != tar.TypeReg {
				continue
			} else if round > 0 {
				h.Name, h.Format = fmt.Sprint("opt/", round, "/", h.Name), tar.FormatPAX
			}
			for i := range content {
				content[i] += byte(round)
			}
			s.Must(out.WriteHeader(h))
			_, err = out.Write(content)
			s.Must(err)
			left -= h.Size
		}
		seed.Close()
	}
	s.Must(errors.Join(out.Close(), buffered.Flush()))
}
