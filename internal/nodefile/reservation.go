package nodefile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"bastionctl/internal/macaddr"
)

// reservation is what a DHCP server keeps for a machine, which need not be a node. Its name has its domain.
type reservation struct {
	Entry
	addressName string // stands for the address
	withdrawn   bool
}

const bmcWords = `bmc|ipmi|i?drac|ilom?|imm|xcc|cimc|irmc|oob`

var bmcName = regexp.MustCompile(`(^|[^a-z])(` + bmcWords + `)([^a-z]|$)`)

// settleReservations completes each from the hosts files, and joins those of one machine.
func (r *reader) settleReservations() {
	if r.hosts.file != "" && r.reservations == nil {
		r.note(r.hosts.file, "a hosts file gives no addresses to a table: add a column ip")
	}
	byName := map[string]int{}
	for _, held := range r.reservations {
		if held.withdrawn {
			continue
		}
		e := held.Entry
		e.IP = cmp.Or(e.IP, r.hosts.address(cmp.Or(held.addressName, e.Name)))
		full := cmp.Or(e.Name, r.hosts.names[e.IP])
		e.Name, r.Others = hostName(full), append(r.Others, e.IP)
		switch earlier, seen := byName[e.Name]; {
		case e.Problem == "" && e.MACs == nil:
			r.note(e.Place, "left out %.80q, which has no MAC address", cmp.Or(full, e.IP))
		case bmcName.MatchString(full):
			r.note(e.Place, "left out %.80q, which by its name is a BMC", full)
		case e.Problem == "" && e.Name == "":
			e.Problem = "the machine has no name: add one, or add the hosts file that has it"
			r.Entries = append(r.Entries, e)
		case seen && e.Problem == "" && e.IP == r.Entries[earlier].IP:
			r.Entries[earlier].MACs = append(r.Entries[earlier].MACs, e.MACs...)
		default:
			if byName[e.Name], r.Entries = len(r.Entries), append(r.Entries, e); e.IP == "" {
				r.note(e.Place, "%.80s has its address by name or none, so as a new node it gets a free one, unless you add a hosts file that has it", e.Name)
			}
		}
	}
}

// hosts is what files like /etc/hosts say. As for the resolver, the first line counts.
type hosts struct {
	file                        string
	addresses, shortened, names map[string]string
}

func newHosts() hosts {
	return hosts{"", map[string]string{}, map[string]string{}, map[string]string{}}
}

func (r *reader) readHosts(text string) {
	h := &r.hosts
	h.file = r.file
	for _, line := range lines(text) {
		fields := strings.Fields(line)
		if ip := fields[0]; isIP(ip) && !strings.HasPrefix(ip, "127.") {
			r.Others = append(r.Others, ip)
			for _, name := range fields[1:] {
				name = fullName(name)
				h.addresses[name], h.names[ip] = cmp.Or(h.addresses[name], ip), cmp.Or(h.names[ip], name)
				if short := hostName(name); !bmcName.MatchString(name) {
					h.shortened[short] = cmp.Or(h.shortened[short], ip)
				}
			}
		}
	}
}

// address prefers a name as it is written, since gpu01.ib is not gpu01.
func (h hosts) address(name string) string {
	return cmp.Or(h.addresses[name], h.addresses[hostName(name)], h.shortened[hostName(name)])
}

func isEthersLine(line string) bool {
	fields := strings.Fields(line)
	return len(fields) == 2 && macaddr.Is(fields[0])
}

func (r *reader) readEthers(text string) {
	for number, line := range lines(text) {
		fields := strings.Fields(line)
		e := Entry{Place: r.place(number), MACs: slices.Clip(fields[:1])}
		switch {
		case len(fields) != 2:
			e.Problem = "a line of ethers has a MAC address, and then a name or an address"
		case isIP(fields[1]):
			e.IP = fields[1]
		default:
			e.Name = fullName(fields[1])
		}
		r.reservations = append(r.reservations, reservation{Entry: e})
	}
}
