package images

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"bastionctl/images/cmdline"
)

// argsFile holds the kernel arguments of an image. Being a file, it comes along
// with a Containerfile, a capture and a build from another image.
const argsFile = "etc/bastion/kernel-args"

func readArgs(root fs.FS) (string, error) {
	text, err := readBootFile(root, argsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	var args string
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(string(text), "\ufeff"), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line, _, _ = strings.Cut(line, "#"); len(args) <= cmdline.MaxLength {
			args = cmdline.Join(args, line)
		}
	}
	if err = errors.Join(err, cmdline.Check(args)); err != nil {
		return "", fmt.Errorf("/%s: %w", argsFile, err)
	}
	return args, nil
}
