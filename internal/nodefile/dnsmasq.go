package nodefile

import (
	"fmt"
	"regexp"
	"strings"

	"bastionctl/internal/macaddr"
)

func (r *reader) readDnsmasq(text string) {
	for number, line := range lines(text) {
		option, value, _ := strings.Cut(line, "=")
		switch option = strings.TrimSpace(option); option {
		case "dhcp-host":
			r.readDnsmasqHost(number, value)
		case "dhcp-hostsfile", "dhcp-hostsdir", "conf-file", "conf-dir", "addn-hosts", "read-ethers":
			r.note(r.place(number), "%s is not followed: name those files too if they list nodes", option)
		}
	}
}

// isDnsmasqHost leaves a line with two MACs to the reader of tables, since one may be a BMC's.
func isDnsmasqHost(line string) bool {
	fields := strings.Split(line, ",")
	return len(fields) > 1 && (macaddr.Is(fields[0]) && !macaddr.Is(fields[1]) || strings.HasPrefix(line, "id:"))
}

func (r *reader) readDnsmasqHosts(text string) {
	for number, line := range lines(text) {
		r.readDnsmasqHost(number, line)
	}
}

// A client id, a tag, an IPv6 address or a lease time.
var dnsmasqOther = regexp.MustCompile(`^((id|set|tag|net):.*|\[.*\]|\d+[smhdw]?|infinite|)$`)

// readDnsmasqHost tells fields by their shape, as dnsmasq does.
func (r *reader) readDnsmasqHost(number int, value string) {
	e := Entry{Place: r.place(number)}
	for field := range strings.SplitSeq(value, ",") {
		switch field = strings.Trim(strings.TrimSpace(field), `"`); {
		case macaddr.Is(field):
			e.MACs = append(e.MACs, field)
		case dnsmasqOther.MatchString(field):
		case field == "ignore" || strings.Contains(field, "*"):
			r.note(e.Place, "left out %.80q, which is a rule and not a machine", strings.TrimSpace(value))
			return
		case strings.Contains(field, ":"):
			e.MACs = append(e.MACs, field)
		case isIP(field) && e.IP == "":
			e.IP = field
		case !isIP(field) && e.Name == "":
			e.Name = fullName(field)
		default:
			e.Problem = fmt.Sprintf("%.60q is a second name or address: if this is a spreadsheet, give it a header row", field)
		}
	}
	r.reservations = append(r.reservations, reservation{Entry: e})
}
