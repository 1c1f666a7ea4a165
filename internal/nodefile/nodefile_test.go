package nodefile

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"bastionctl/internal/macaddr"
)

// summary shows each entry as "name last-bytes-of-its-MACs last-byte-of-its-address", and then the notes.
func summary(files ...File) string {
	listing, err := Read(files...)
	if err != nil {
		return err.Error()
	}
	var all []string
	for _, e := range listing.Entries {
		fields := []string{e.Name}
		for _, text := range e.MACs {
			mac, err := macaddr.Parse(text)
			if err != nil {
				mac = "bad"
			}
			fields = append(fields, strings.TrimPrefix(mac, "00:00:5e:00:53:"))
		}
		all = append(all, strings.Join(strings.Fields(fmt.Sprint(strings.Join(fields, " "), " ", strings.TrimPrefix(e.IP, "10.20.0"), " ", e.Problem)), " "))
	}
	return strings.Join(append([]string{strings.Join(all, ", ")}, listing.Notes...), "\n")
}

func sample(t testing.TB, name string) File {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return File{name, data}
}

func TestSamples(t *testing.T) {
	const two, four = "gpu01 01 .11, gpu02 02 .12", "gpu01 01 .11, gpu02 02 .12, gpu03 03 .13, gpu04 04 .14"
	for names, want := range map[string]string{
		"clean.csv": four, "pasted-no-header.tsv": two, "dnsmasq.hostsfile": two, "ethers hosts": four, "hosts ethers": four,
		"excel-bom-crlf.csv": four + ", gpu05 05 .15, gpu06 06, gpu07 07 .17, gpu08 08 .18/24\n" + `excel-bom-crlf.csv:1: left out the column "BMC MAC"`,
		"hosts":              "the files name no machine with a MAC address (a hosts file needs its ethers file beside it)",
		"dnsmasq.conf": two + `, gpu03 03 .13, gpu04 04 44 .14, gpu05 05 .15, gpu06 06 .16, gpu07 07 .17, gpu08 08
dnsmasq.conf:19: left out "02:00:00:*:*:*,ignore", which is a rule and not a machine
dnsmasq.conf:15: gpu08 has its address by name or none, so as a new node it gets a free one, unless you add a hosts file that has it
dnsmasq.conf:16: left out "gpu01-bmc", which by its name is a BMC
dnsmasq.conf:17: left out "printer", which has no MAC address
dnsmasq.conf:18: left out "gpu09", which has no MAC address`,
		"dhcpd.conf": two + `, gpu03 03 .13, gpu04 04 44 .14, gpu05 05 .15, gpu06 06
dhcpd.conf:32: gpu05 has one address here, so "10.30.0.15" is left out
dhcpd.conf:35: left out "old-laptop", which is denied booting
dhcpd.conf:33: gpu06 has its address by name or none, so as a new node it gets a free one, unless you add a hosts file that has it
dhcpd.conf:34: left out "gpu07", which has no MAC address`,
	} {
		var files []File
		for name := range strings.FieldsSeq(names) {
			files = append(files, sample(t, name))
		}
		if got := summary(files...); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", names, got, want)
		}
	}
}

// In these, A and B stand for two MACs, and X and Y for two addresses.
var fill = strings.NewReplacer("A", "00:00:5e:00:53:01", "B", "00:00:5e:00:53:02", "X", "10.20.0.11", "Y", "10.20.0.12").Replace

func TestATableAsPeopleSaveItGivesTheSameNodes(t *testing.T) {
	for name, text := range map[string]string{
		"semicolons":        "sep=;\nname;mac;ip\ngpu01;A;X\ngpu02;B;Y",
		"title, empty rows": "Our nodes, 2026\n\n,,\nhost_name,mac_address,ip_address\n\ngpu01,A,X\n,,\ngpu02,B,Y\n",
		"title, no header":  "Our nodes\ngpu01,A,X\ngpu02,B,Y",
		"other order":       "ip\tmac\tnode\nX\tA\tgpu01\nY\tB\tgpu02",
		"no header":         "X,gpu01,A\nY,gpu02,B",
		"spaces":            "name   mac   ip\ngpu01  A  X\ngpu02  B  Y  ",
		"aligned":           "name   mac address  imm mac  ip address\ngpu01  A  B  X\ngpu02  B  A  Y",
		"BMCs by domain":    "dhcp-host=A,gpu01.lab,X\ndhcp-host=00:00:5e:00:53:a1,gpu01.ipmi,X\ndhcp-host=B,gpu02,Y",
		"a leases file": "host gpu01 { dynamic; hardware ethernet B; }\nhost old { dynamic; hardware ethernet A; }\nhost old { dynamic; deleted; }\n" +
			"host gpu01 { dynamic; hardware ethernet A; fixed-address X; }\nhost gpu02 { hardware ethernet B; fixed-address Y; }",
		"markdown":       "| name | mac | ip |\n|---|---|---|\n| gpu01 | A | X |\n| gpu02 | B | Y |",
		"old line ends":  "name,mac,ip\rgpu01,A,X\rgpu02,B,Y\r",
		"quoted":         `"name", "mac", "ip"` + "\n" + `"gpu01.lab.example", "A", "X"` + "\ngpu02,B,Y",
		"numbered":       "#,node,name,mac,ip,bmc ip\n1,1,gpu01,A,X,10.9.0.1\n2,2,gpu02,B,Y,10.9.0.2",
		"header twice":   "name,mac,ip\ngpu01,A,X\n# rack 2\nname,mac,ip\ngpu02,B,Y",
		"an unused port": "name,mac1,mac2,ip\ngpu01,A,n/a,X\ngpu02,,B,Y",
	} {
		if got, _, _ := strings.Cut(summary(File{"f", []byte(fill(text))}), "\n"); got != "gpu01 01 .11, gpu02 02 .12" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestWhatIsAmbiguousOrBrokenIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"gpu01,A,B,X":                                            "2 like MAC addresses",
		"A,B,gpu01":                                              "2 like MAC addresses",
		"gpu01,spare,A":                                          "2 columns look like names",
		"name,bmc mac\ngpu01,A":                                  "headed as a BMC's",
		"name,mac,lan ip,data ip\ngpu01,A,X,Y":                   `both "lan ip" and "data ip"`,
		"name,mac,where\ngpu01,A,X":                              `"where" holds addresses`,
		"name,mac,note\ngpu01,A,\"3 inch\ngpu02,B,":              "line 2 opens a quote",
		"name mac address ip address\ngpu01 A X":                 "does not line up",
		"name\tmac\t\t\tip\ngpu01\tA\tX":                         "does not line up",
		"name,mac,ip\ngpu01,A,X\ngpu02;B;Y":                      "does not line up",
		"name,mac,mac\ngpu01,A,B":                                "two columns are headed",
		"name,mac,mgmt ip\ngpu01,A,X":                            "holds addresses",
		"name,mac,bmc mac\ngpu01,A,\nname,bmc mac,mac\ngpu02,,B": "a second header",
		"name,mac\ngpu01,A\n#gpu02,B":                            "begins with #",
		"A X":                                                    "has no name",
		"gpu00,tbd,10.20.0.10\ngpu01,A,X\ngpu02,B,Y":             "gpu00 bad .10",
		"PK\x03\x04\x00":                                         "save a workbook as CSV",
		"":                                                       "found no MAC",
		"host gpu01 { hardware ethernet A;":                      "cut short",
		"host a { hardware ethernet A; deny booting }":           "is a ; or a { missing",
		"host a { hardware ethernet A fixed-address X; }":        "lacks its semicolon",
		"dhcp-host=A,gpu01,gpu02":                                "second name",
		strings.Repeat("a", MaxSize+1):                           "larger than 4 MiB",
	} {
		if got := summary(File{"f", []byte(fill(text))}); !strings.Contains(got, want) {
			t.Errorf("%.60q: got %s, want %q", text, got, want)
		}
	}
}

func TestAnExportReadsBackAndStaysText(t *testing.T) {
	entries := []Entry{
		{Place: "f:2", Name: "gpu01", MACs: strings.Fields(fill("A B")), IP: "10.20.0.11", Tags: []string{"a100", "rack1"}},
		{Place: "f:3", Name: "oct1", MACs: []string{"00:11:22:33:44:55"}, IP: "10.20.0.12", Tags: []string{"1e5"}},
		{Place: "f:4", Name: "host", MACs: strings.Fields("00:11:22:33:44:56 00:11:22:33:44:57"), IP: "10.20.0.13", Tags: []string{"mac"}},
	}
	var out bytes.Buffer
	writeErr := Write(&out, entries)
	listing, err := Read(File{"f", out.Bytes()})
	if writeErr != nil || err != nil || !reflect.DeepEqual(listing.Entries, entries) || !strings.Contains(out.String(), "'oct1,00:11:22:33:44:55,10.20.0.12,'1e5") {
		t.Errorf("wrote\n%s(%v), and read %+v (%v)", &out, writeErr, listing, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, name := range []string{"excel-bom-crlf.csv", "pasted-no-header.tsv", "dnsmasq.conf", "dnsmasq.hostsfile", "dhcpd.conf", "ethers", "hosts"} {
		f.Add(sample(f, name).Data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		listing, err := Read(File{"f", data})
		if err == nil && len(listing.Entries) == 0 {
			t.Error("neither a node nor an error")
		}
		for _, e := range listing.Entries {
			if !strings.HasPrefix(e.Place, "f:") {
				t.Errorf("%+v has no place", e)
			}
		}
	})
}
