package main

import (
	"fmt"
	"time"

	"bastionctl/internal/api"
	"bastionctl/test/lab/rig"
)

// megabits is slow enough for the wire to be the limit, not the processor.
const megabits = 200

// benchReimage sends the stock Debian image to one node. Ours is timed from
// the order until the image is verified and on disk; the peer, nginx and curl
// with the same tree in zstd, until it is unpacked into one file and synced.
func benchReimage(s rig.Script) []result {
	s.Must(s.ShareImage(s.Ctx, "v1", nil))
	s.Must(s.ShareImage(s.Ctx, "v2", map[string][]byte{"etc/image-version": []byte("v2\n")}))
	s.Do(s.Admin, `for v in v1 v2; do bastionctl image import /mnt/$v.tar --name $v; zstd -q -3 /mnt/$v.tar -o /var/www/html/$v.zst; done
		chmod 644 /var/www/html/*; nginx; sync`)
	n := s.Nodes[0]
	ours := func(image string) float64 {
		s.Must(n.Shape(megabits))
		s.Do(s.Admin, "bastionctl reimage gpu01 --yes --image "+image)
		at := map[string]time.Time{}
		for _, event := range rig.Query[[]api.Event](s, "events") {
			at[event.Kind] = event.Time
		}
		return at["fetched"].Sub(at["ordered"]).Seconds()
	}
	peer := func(image string) float64 {
		s.Must(n.Shape(megabits))
		s.Do(s.Admin, "cp /usr/bin/zstd /srv/bastion/home")
		return timed(s, n.Root(), fmt.Sprintf("cd /var/lib/bastion; curl -sSf http://bastion/%s.zst | /home/zstd -dq -o %[1]s && sync %[1]s", image))()
	}
	return []result{
		compare("whole image, beside curl", "s", ours("v1"), peer("v1"), 1/1.15),
		compare("one file added, beside curl", "s", ours("v2"), peer("v2"), 2),
	}
}
