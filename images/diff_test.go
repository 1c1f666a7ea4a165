package images

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"bastionctl/images/diff"
	"bastionctl/test/tinyroot"
)

func TestAnImageDiffersFromATreeOrAnImageByWhatWasDone(t *testing.T) {
	dir, s := t.TempDir(), newStore(t)
	must(t, os.WriteFile(dir+"/tiny.tar", tinyroot.Tar(tinyroot.Files()), 0o600))
	sh(t, dir, "mkdir root; tar -C root -xf tiny.tar"+oddities)
	snapshot := func() diff.System {
		var archive bytes.Buffer
		must(t, Pack(t.Context(), dir+"/root", &archive))
		root, err := s.Root(add(t, s, archive.Bytes()).ID)
		must(t, err)
		return diff.Image(root)
	}
	before := snapshot()
	sh(t, dir, `cd root/odd; cp -p size3000001 time; echo -n x | dd of=size3000001 bs=1 seek=2999999 conv=notrunc; echo -n y | dd of=size3000001 bs=1 seek=2999998 conv=notrunc
		touch -r time size3000001; rm time; touch size4096; chmod u-s suid; chown 1 size1; setcap -r ping; ln -sfn ../usr soft
		rm fifo; mkdir fifo; touch fifo/new skipped; rmdir empty; echo z >$'new\nline \xff'`)
	const want = "[{/odd/empty removed []} {/odd/fifo changed [type]} {/odd/fifo/new added []} {/odd/new\nline \xff changed [content]} " +
		"{/odd/ping changed [attributes]} {/odd/size1 changed [owner]} {/odd/size3000001 changed [content]} {/odd/soft changed [content]} {/odd/suid changed [mode]}]"
	for _, after := range []diff.System{diff.Directory(dir + "/root"), snapshot()} {
		result, err := diff.Compare(t.Context(), before, after, func(path string) bool { return path == "/odd/skipped" })
		if got := fmt.Sprint(result.Files); err != nil || got != want {
			t.Errorf("%T: got %q, %v", after, got, err)
		}
	}
}
