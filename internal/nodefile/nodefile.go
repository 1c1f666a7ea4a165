// Package nodefile reads the lists of machines that a lab has already:
// spreadsheets, dnsmasq's and ISC dhcpd's configuration, and ethers with hosts.
// It finds what each row says. Whether that can be a node is for its caller to judge.
package nodefile

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"bastionctl/internal/macaddr"
)

// Limits of one import, far above what the largest cluster needs.
const (
	MaxSize    = 4 << 20 // of each file
	maxEntries = 10_000
)

// File is a file's name and content.
type File struct {
	Name string
	Data []byte
}

// Entry is a machine as a file describes it.
type Entry struct {
	Place   string // such as nodes.csv:7
	Name    string
	MACs    []string
	IP      string
	Tags    []string
	Problem string // why the row cannot be read
}

// Listing is all that some files say.
type Listing struct {
	Entries []Entry
	Notes   []string // of what was left out, each beginning with its place
	Others  []string // addresses that the files mention, and no entry is to be given
}

// reader gathers a listing from one file after another.
type reader struct {
	Listing
	file         string
	reservations []reservation
	hosts        hosts
}

// Read tells each file's format by its content.
func Read(files ...File) (Listing, error) {
	r := &reader{hosts: newHosts()}
	var err error
	for _, file := range files {
		r.file = file.Name
		if fileErr := r.read(file.Data); fileErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", file.Name, fileErr))
		}
	}
	if err == nil && len(r.Entries)+len(r.reservations)+len(r.Notes) > maxEntries {
		err = fmt.Errorf("the files list more than %d machines: are they the right ones?", maxEntries)
	}
	if err != nil {
		return Listing{}, err
	}
	if r.settleReservations(); len(r.Entries) == 0 {
		return r.Listing, errors.New("the files name no machine with a MAC address (a hosts file needs its ethers file beside it)")
	}
	return r.Listing, nil
}

var (
	dnsmasqLine = regexp.MustCompile(`(?m)^\s*(dhcp-[a-z-]+|interface)\s*=`)
	dhcpdBlock  = regexp.MustCompile(`(?im)^[^#\n]*\b(hardware\s+ethernet\s[^;]*;|subnet\s+\S+\s+netmask\b)`)
)

func (r *reader) read(data []byte) error {
	if len(data) > MaxSize {
		return fmt.Errorf("it is larger than %d MiB: is it the right file?", MaxSize>>20)
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	if bytes.IndexByte(decoded, 0) >= 0 {
		return errors.New("it is not text: save a workbook as CSV UTF-8")
	}
	switch text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded)); {
	case dnsmasqLine.MatchString(text):
		r.readDnsmasq(text)
	case dhcpdBlock.MatchString(text):
		return r.readDhcpd(text)
	case mostLines(text, isHostsLine) && !strings.ContainsAny(uncommented(text), ",;"):
		r.readHosts(text)
	case mostLines(text, isEthersLine):
		r.readEthers(text)
	case mostLines(text, isDnsmasqHost):
		r.readDnsmasqHosts(text)
	default:
		return r.readTable(text)
	}
	return nil
}

func (r *reader) place(line int) string { return fmt.Sprintf("%s:%d", r.file, line) }

func (r *reader) note(place, format string, args ...any) {
	r.Notes = append(r.Notes, place+": "+fmt.Sprintf(format, args...))
}

// lines yields those that hold more than a comment, without it, by number.
func lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			line, _, _ = strings.Cut(line, "#")
			if line = strings.TrimSpace(line); line != "" && !yield(number, line) {
				return
			}
		}
	}
}

func uncommented(text string) string {
	var all strings.Builder
	for _, line := range lines(text) {
		all.WriteString(line)
	}
	return all.String()
}

// mostLines lets a file with a few bad lines be known, so that they are reported as what they are.
func mostLines(text string, match func(string) bool) bool {
	votes := 0
	for _, line := range lines(text) {
		if votes--; match(line) {
			votes += 2
		} else if isHeader(strings.FieldsFunc(line, isSeparator)) {
			return false
		}
	}
	return votes > 0
}

func fullName(text string) string { return strings.ToLower(unmarked(text)) }

// hostName leaves out a domain.
func hostName(text string) string {
	text = fullName(text)
	if name, _, _ := strings.Cut(text, "."); !isIP(text) {
		return name
	}
	return text
}

// unmarked drops the apostrophe that keeps a spreadsheet from converting a cell.
func unmarked(text string) string { return strings.TrimPrefix(strings.TrimSpace(text), "'") }

var ipShape = regexp.MustCompile(`^'?\d{1,3}(\.\d{1,3}){3}(/\d+)?$`)

func isIP(text string) bool { return ipShape.MatchString(text) }

func isHostsLine(line string) bool {
	fields := strings.Fields(line)
	_, err := netip.ParseAddr(fields[0])
	return err == nil && !slices.ContainsFunc(fields, macaddr.Is)
}
