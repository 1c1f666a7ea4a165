package images

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"bastionctl/test/tinyroot"
)

// layered has umoci make the image "oci:node", and unpack it as "want".
const layered = `
umoci init --layout oci; umoci new --image oci:node
layer() { umoci unpack --image oci:node b; (cd b/rootfs; eval "$1"); umoci repack --image oci:node b; rm -r b; }
layer 'tar -xf ../../tiny.tar; mkdir -p odd/{gone,opaque,becomes-file}/sub; cd odd
	echo SECRET | tee gone/sub/key opaque/sub/key becomes-file/key >becomes-dir
	echo old >one; ln one two; ln one three; ln -s ../../../etc soft; mkfifo fifo; mknod null c 1 3; mknod far b 259 70000
	echo x >ping; setcap cap_net_raw+ep ping; echo x >suid; chown 70000:70001 suid; chmod 6755 suid
	echo x >acl; setfacl -m u:1234:rw acl; echo x >"$(printf "n%.0s" {1..200}) é"; head -c 3M /dev/urandom >big'
layer 'cd odd; rm -r gone becomes-*; echo now >becomes-file; mkdir becomes-dir; chmod 700 opaque'
mkdir fresh; echo new >fresh/file; echo replaced >replacement
umoci insert --image oci:node --opaque fresh /odd/opaque
umoci insert --image oci:node replacement /odd/one
umoci unpack --image oci:node b; mv b/rootfs want
`

const describeFiles = `cd %s
find . -mindepth 1 -printf '%%p %%y %%m %%U:%%G %%l\n' | sort
find . ! -type d -printf '%%p %%n %%s %%T@\n' | sort
find . -type f -print0 | sort -z | xargs -0 sha256sum
find . -print0 | sort -z | xargs -0 getfattr -hd -m - -e hex
stat -c '%%t:%%T' odd/null odd/far
`

func newLayeredImage(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", t.TempDir())
	must(t, os.WriteFile("tiny.tar", tinyroot.Tar(tinyroot.Files()), 0o600))
	sh(t, ".", layered)
}

// privateRegistry wants the password "right".
func privateRegistry(t *testing.T) (host string) {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func archiveOf(t *testing.T, source string, stdin []byte) ([]byte, error) {
	var archive bytes.Buffer
	err := Archive(t.Context(), source, bytes.NewReader(stdin), t.TempDir(), &archive)
	return archive.Bytes(), err
}

func wantRefusal(t *testing.T, source, want string) {
	t.Helper()
	if _, err := archiveOf(t, source, nil); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", source, err, want)
	}
}

func TestAContainerImageIsWhatARuntimeWouldUnpack(t *testing.T) {
	newLayeredImage(t)
	archive, err := archiveOf(t, "oci", nil)
	must(t, err)
	must(t, os.WriteFile("flat.tar", archive, 0o600))
	sh(t, ".", "mkdir got; tar -C got -xf flat.tar --numeric-owner --xattrs --xattrs-include='*'")
	if got, want := sh(t, ".", fmt.Sprintf(describeFiles, "got")), sh(t, ".", fmt.Sprintf(describeFiles, "want")); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if bytes.Contains(archive, []byte("SECRET")) || sh(t, "got/odd", "cat one two three") != "replaced\nold\nold\n" {
		t.Error("deleted content is in the archive, or a hard link follows its replaced twin")
	}
	add(t, newStore(t), archive)

	host := privateRegistry(t)
	// As under sudo, the login goes to /run, which is this test's own.
	t.Setenv("XDG_RUNTIME_DIR", "")
	t.Setenv("REGISTRY_AUTH_FILE", "")
	wantRefusal(t, host+"/lab/node:v1", "podman login "+host)
	sh(t, ".", `copy() { skopeo --insecure-policy copy -q "$@"; }
		skopeo login --tls-verify=false -u ops -p right `+host+`; copy --dest-tls-verify=false oci:oci:node docker://`+host+`/lab/node:v1
		copy oci:oci:node oci-archive:oci.tar; copy oci:oci:node docker-archive:docker.tar:lab/node:v1; gzip -k docker.tar; zstd -q oci.tar
		copy --dest-compress --dest-compress-format zstd docker-archive:docker.tar oci:zstd:node`)
	piped, err := os.ReadFile("docker.tar.gz")
	must(t, err)
	for _, source := range []string{"oci.tar", "oci.tar.zst", "docker.tar", "-", "zstd", host + "/lab/node:v1", "docker://" + host + "/lab/node:v1"} {
		if same, err := archiveOf(t, source, piped); err != nil || !bytes.Equal(same, archive) {
			t.Errorf("%s gives another archive: %v", source, err)
		}
	}
}

func TestContainerImagesThatAreRefused(t *testing.T) {
	newLayeredImage(t)
	sh(t, ".", `skopeo --insecure-policy copy -q oci:oci:node docker-archive:docker.tar; head -c 1M docker.tar >short.tar
		sed s/SECRET/SECRAT/ docker.tar >damaged.tar
		cp -r oci two; umoci config --image two:node --tag other --author x
		cp -r oci arm; umoci config --image arm:node --architecture arm64`)
	for source, want := range map[string]string{
		"short.tar":             "cut short",
		"damaged.tar":           "layer 1 of 4: it does not match its checksum",
		"two":                   "holds 2 images",
		"arm":                   "--platform linux/amd64",
		"debain.tar":            "there is no file debain.tar",
		"images/debian":         "there is no file",
		"10.0.0.1:5000/node:v1": "must use HTTPS", // this test has no network
	} {
		wantRefusal(t, source, want)
	}
}
