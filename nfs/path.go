package nfs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// maxLinks is where Linux too gives up on a loop of symbolic links.
const maxLinks = 40

// follow returns where an absolute path leads, and the links on the way. Unlike
// filepath.EvalSymlinks it carries on through names that do not exist yet.
func follow(path string) (end string, links []string) {
	end = "/"
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(end, name)
		target, err := os.Readlink(next)
		if err != nil || len(links) == maxLinks {
			end = next
			continue
		}
		links = append(links, next)
		path = target + "/" + path
		if filepath.IsAbs(target) {
			end = "/"
		}
	}
	return end, links
}

func resolve(path string) string {
	end, _ := follow(path)
	return end
}

// within reports whether path is root or lies under it, by name or through a
// bind mount of root. Both must be resolved.
func within(path, root string) bool {
	for ; path != root && !sameFile(path, root); path = filepath.Dir(path) {
		if path == "/" {
			return false
		}
	}
	return true
}

func sameFile(a, b string) bool {
	infoA, errA := os.Lstat(a)
	infoB, errB := os.Lstat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// escape writes a path as one word of exports(5), with octal escapes.
func escape(path string) string {
	var word strings.Builder
	for _, b := range []byte(path) {
		if b <= ' ' || b > '~' || strings.IndexByte(`\"#`, b) >= 0 {
			fmt.Fprintf(&word, `\%03o`, b)
		} else {
			word.WriteByte(b)
		}
	}
	return word.String()
}

var octalEscape = regexp.MustCompile(`\\[0-3][0-7][0-7]`)

// unescape reads a path as exportfs and the kernel's mount table print it.
func unescape(word string) string {
	return octalEscape.ReplaceAllStringFunc(word, func(escaped string) string {
		b, _ := strconv.ParseUint(escaped[1:], 8, 8)
		return string([]byte{byte(b)})
	})
}
