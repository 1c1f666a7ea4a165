package erofs

import (
	"strings"
	"testing"
)

func FuzzParseACL(f *testing.F) {
	f.Add("user::rwx,user:ada:r--:1001,group:adm:r-x\t#effective:r--\nmask::r--,other::---", "adm:x:4:\n")
	f.Fuzz(func(t *testing.T, text, accounts string) {
		file := new(strings.Builder)
		file.WriteString(accounts)
		entries, _ := parseACL(text, map[string]*strings.Builder{"group": file})
		for _, e := range entries {
			if e.tag&(e.tag-1) != 0 || e.tag > tagOther || e.perm > 7 {
				t.Errorf("got %+v", e)
			}
		}
	})
}
