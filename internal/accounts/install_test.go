package accounts

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	imagePasswd = "root:x:0:0::/root:/bin/bash\nubuntu:x:1000:1000::/home/ubuntu:/bin/bash\n"
	imageShadow = "root:!:1::::::\nubuntu:!:1::::::\n"
	imageGroup  = "root:x:0:\ndisk:x:6:\nusers:x:100:\ndocker:x:999:\nubuntu:x:1000:\n"
)

func newImage(t *testing.T) (root string) {
	root = t.TempDir()
	put(t, root+"/etc/passwd", imagePasswd)
	put(t, root+"/etc/shadow", imageShadow)
	put(t, root+"/etc/group", imageGroup)
	put(t, root+"/bin/bash", "")
	return root
}

func person(name string, uid, gid int) User {
	return User{Name: name, UID: uid, GID: gid, Home: "/home/" + name, Shell: "/bin/bash"}
}

func twoPeople() Roster {
	return Roster{
		Users: []User{
			{"ada", 1001, 1001, "Ada:\nevil:x:0", "/home/ada", "/bin/zsh", true},
			person("bob", 1002, 100),
		},
		Groups: []UnixGroup{{"ada", 1001, nil}, {Group, 2000, nil}, {"lab", 2001, []string{"bob"}}, {"users", 100, nil}},
	}
}

func install(t *testing.T, r Roster, root string) {
	t.Helper()
	if conflicts, err := r.Install(root); err != nil || conflicts != nil {
		t.Fatalf("got %q, %v", conflicts, err)
	}
}

func withDocker(admin string) string {
	return strings.Replace(imageGroup, "docker:x:999:", "docker:x:999:"+admin, 1)
}

func TestContainerIDsMeetNobodyElses(t *testing.T) {
	const third = firstSubID + 3*subIDs
	r := Roster{Users: []User{person("late", subRanges+2, 100), person("ada", 2, 100), person("high", third+5, 100)}}
	wantText(t, r.withSubIDs("build:100000:65536\ngone:2147483648:65536", nil),
		"build:100000:65536\nada:2147614720:65536\nlate:2147745792:65536\nhigh:2148335616:65536\n")
}

func TestStripGivesBackTheImagesFiles(t *testing.T) {
	root := newImage(t)
	install(t, twoPeople(), root)
	files, err := Strip(root)
	check(t, err)
	want := map[string]string{"/etc/passwd": imagePasswd, "/etc/shadow": imageShadow, "/etc/group": imageGroup, "/etc/subuid": "", "/etc/subgid": ""}
	if !maps.Equal(files, want) {
		t.Errorf("got %q", files)
	}
}

func TestInstall(t *testing.T) {
	root := newImage(t)
	shell(t, "cd "+root+"/etc; chown 0:42 shadow; chmod 640 shadow; echo root:*:: >gshadow")
	install(t, twoPeople(), root)
	wantText(t, get(t, root+"/etc/passwd"), imagePasswd+"ada:x:1001:1001:Ada  evil x 0:/home/ada:/bin/sh\nbob:x:1002:100::/home/bob:/bin/bash\n")
	wantText(t, get(t, root+"/etc/shadow"), imageShadow+"ada:*:::::::\nbob:*:::::::\n")
	wantText(t, get(t, root+"/etc/group"), withDocker("ada")+"ada:x:1001:\nlab:x:2001:bob\ncluster:x:2000:ada,bob\n")
	wantText(t, get(t, root+"/etc/gshadow"), "root:*::\nada:*::\nlab:*::bob\ncluster:*::ada,bob\n")
	wantText(t, shell(t, "cd "+root+"/etc; stat -c '%a %g' shadow sudoers.d/bastion; tail -n +2 sudoers.d/bastion"),
		"640 42\n440 0\n\"ada\" ALL=(ALL:ALL) NOPASSWD: ALL\n")
}

func TestInstallWritesOnlyChangesAndRemovesOnlyItsOwn(t *testing.T) {
	root := newImage(t)
	install(t, twoPeople(), root)
	const late = "postgres:x:105:105::/:/bin/sh\n"
	put(t, root+"/etc/passwd", get(t, root+"/etc/passwd")+late)
	inodes := "find " + root + " -type f -printf '%p %i %C@\n' | sort"
	before := shell(t, inodes)
	install(t, twoPeople(), root)
	wantText(t, shell(t, inodes), before)

	install(t, Roster{Groups: []UnixGroup{{Group, 2000, nil}}}, root)
	wantText(t, get(t, root+"/etc/passwd"), imagePasswd+late)
	wantText(t, get(t, root+"/etc/shadow"), imageShadow)
	wantText(t, get(t, root+"/etc/group"), imageGroup+"cluster:x:2000:\n")
	wantText(t, shell(t, "cd "+root+"/etc; test ! -e gshadow; tail -n +2 sudoers.d/bastion"), "")
}

func TestCollisions(t *testing.T) {
	img := image{parseUsers(imagePasswd), parseGroups(imageGroup), func(string) bool { return true }}
	cluster := UnixGroup{Group, 2000, []string{"ada", "ubuntu"}}
	for name, c := range map[string]struct {
		user           User
		groups         []UnixGroup
		want, conflict string // the user's gid, and the groups
	}{
		"user name":     {person("ubuntu", 1001, 2000), []UnixGroup{cluster}, "[] [{cluster 2000 []}]", "user ubuntu (uid 1001) is left out"},
		"uid":           {person("ada", 1000, 2000), []UnixGroup{cluster}, "[] [{cluster 2000 []}]", "the account ubuntu (uid 1000)"},
		"uid 0":         {person("ada", 0, 2000), []UnixGroup{cluster}, "[] [{cluster 2000 []}]", "cannot take"},
		"odd name":      {person("a:b", 1001, 2000), []UnixGroup{cluster}, "[] [{cluster 2000 []}]", "cannot take"},
		"group name":    {person("ada", 1001, 2000), []UnixGroup{cluster, {"docker", 1500, []string{"ada"}}}, "[2000] [{cluster 2000 [ada]}]", "group docker"},
		"gid":           {person("ada", 1001, 1000), []UnixGroup{cluster, {"ada", 1000, nil}}, "[2000] [{cluster 2000 [ada]}]", "primary group cluster"},
		"system gid":    {person("ada", 1001, 6), []UnixGroup{cluster, {"disk", 6, nil}}, "[2000] [{cluster 2000 [ada]}]", "primary group cluster"},
		"system member": {person("ada", 1001, 2000), []UnixGroup{cluster, {"kvm", 36, []string{"ada"}}}, "[2000] [{cluster 2000 [ada]}]", ""},
		"cluster's gid": {person("ada", 1001, 1001), []UnixGroup{{Group, 1000, nil}}, "[1001] [{cluster 60001 [ada]}]", ""},
	} {
		fitted, conflicts := Roster{Users: []User{c.user}, Groups: c.groups}.fit(img)
		var gids []int
		for _, u := range fitted.Users {
			gids = append(gids, u.GID)
		}
		got, said := fmt.Sprint(gids, fitted.Groups), strings.Join(conflicts, "\n")
		if got != c.want || !strings.Contains(said, c.conflict) || c.conflict == "" && said != "" {
			t.Errorf("%s: got %s and %q, want %s and %q", name, got, said, c.want, c.conflict)
		}
	}
}

func TestTheImagesAccountsAreNeverInTheClusterGroup(t *testing.T) {
	root := newImage(t)
	put(t, root+"/etc/group", "cluster:x:1500:ubuntu\n")
	rival := person("ubuntu", 1001, 1001)
	rival.Admin = true
	conflicts, err := Roster{Users: []User{rival}, Groups: []UnixGroup{{Group, 2000, []string{"ubuntu"}}}}.Install(root)
	if err != nil || len(conflicts) != 1 {
		t.Errorf("got %q, %v", conflicts, err)
	}
	wantText(t, shell(t, "cd "+root+"/etc; cat group shadow; tail -n +2 sudoers.d/bastion"), "cluster:x:2000:\n"+imageShadow)
}

// After each possible crash, a package takes the name bob if it is still free.
func TestACrashNeitherOrphansNorMisclaims(t *testing.T) {
	empty := Roster{Groups: []UnixGroup{{Group, 2000, nil}}}
	for _, change := range [][2]Roster{{empty, twoPeople()}, {twoPeople(), empty}} {
		for done, total := 0, 1; done <= total; done++ {
			root := newImage(t)
			install(t, change[0], root)
			old, err := readNodeFiles(root + "/etc")
			check(t, err)
			want, _ := change[1].merge(old, func(string) bool { return true })
			writes := plan(old, want)
			total = len(writes)
			for _, w := range writes[:done] {
				put(t, root+"/etc/"+w.name, w.text)
			}
			passwd, shadow := imagePasswd, imageShadow
			if !strings.Contains(shell(t, "cd "+root+"/etc; cat passwd shadow"), "bob:") {
				passwd, shadow = passwd+"bob:x:105:105::/:/bin/sh\n", shadow+"bob:!:::::::\n"
				shell(t, "cd "+root+"/etc; echo bob:x:105:105::/:/bin/sh >>passwd; echo 'bob:!:::::::' >>shadow")
			}
			install(t, empty, root)
			wantText(t, shell(t, "cd "+root+"/etc; cat passwd shadow group"), passwd+shadow+imageGroup+"cluster:x:2000:\n")
		}
	}
}

func TestInstallWaitsForTheLock(t *testing.T) {
	root := newImage(t)
	lock, err := lockAccounts(root + "/etc")
	check(t, err)
	done := make(chan error)
	go func() { _, err := twoPeople().Install(root); done <- err }()
	// Install has the lock file open once it is waiting.
	for deadline := time.Now().Add(10 * time.Second); ; {
		fds := shell(t, fmt.Sprintf("ls -l /proc/%d/fd || true", os.Getpid()))
		if strings.Count(fds, root+"/etc/.pwd.lock") == 2 {
			break
		}
		if time.Now().After(deadline) {
			t.Fatal("Install is not waiting")
		}
	}
	wantText(t, get(t, root+"/etc/passwd"), imagePasswd)
	check(t, lock.Close())
	check(t, <-done)
}

func FuzzMergeKeepsTheImageAndSettles(f *testing.F) {
	f.Add("ada", 1001, 1001, "Ada\n:", "lab", 1001)
	f.Add("ubuntu", 0, 6, "", "disk", 6)
	f.Fuzz(func(t *testing.T, name string, uid, gid int, text, group string, groupID int) {
		r := Roster{Users: []User{{name, uid, gid, text, text, text, true}}, Groups: []UnixGroup{{group, groupID, []string{name, text}}}}
		anyShell := func(string) bool { return true }
		once, _ := r.merge(nodeFiles{passwd: imagePasswd, shadow: imageShadow, group: imageGroup}, anyShell)
		added, kept := strings.CutPrefix(once.passwd, imagePasswd)
		if !kept || !strings.HasPrefix(once.group, imageGroup) && !strings.HasPrefix(once.group, withDocker(name)) || strings.Count(added, "\n") > 1 || strings.Count(added, ":") != 6*len(parseUsers(added)) {
			t.Errorf("got %+v", once)
		}
		if twice, _ := r.merge(once, anyShell); twice != once {
			t.Errorf("%+v became %+v", once, twice)
		}
	})
}
