// Package macaddr reads MAC addresses as people and programs write them.
package macaddr

import (
	"encoding/hex"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	separators = regexp.MustCompile(`[:. -]`)
	// Bytes, which may lack a leading zero; Cisco's and HP's groups; or bare digits.
	spelling   = regexp.MustCompile(`^(([[:xdigit:]]{1,2}[: .-]){5}[[:xdigit:]]{1,2}|([[:xdigit:]]{4}[:. -]){2}[[:xdigit:]]{4}|[[:xdigit:]]{6}[: -]?[[:xdigit:]]{6})$`)
	scientific = regexp.MustCompile(`^\d([.,]\d+)?e\+\d+$`)
	shortened  = regexp.MustCompile(`^\d{6,11}$`)
	longer     = regexp.MustCompile(`^([[:xdigit:]]{2}[:-]){7,19}[[:xdigit:]]{2}$`)
)

// bare also drops what keeps a spreadsheet from reading text as a number.
func bare(text string) string {
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`'="`, r) })
	return strings.TrimPrefix(strings.ToLower(text), "0x")
}

// Is reports whether text has the shape of a MAC address.
func Is(text string) bool { return spelling.MatchString(bare(text)) }

// Parse returns the address of one network card, as net.HardwareAddr prints it.
func Parse(text string) (string, error) {
	plain := bare(text)
	if !spelling.MatchString(plain) {
		return "", fmt.Errorf("%.60q is not a MAC address%s", strings.TrimSpace(text), explain(plain))
	}
	groups := separators.Split(plain, -1)
	if slices.ContainsFunc(groups, func(g string) bool { return len(g) == 1 }) && slices.ContainsFunc(groups, func(g string) bool { return len(g) == 2 && g[0] == '0' }) {
		return "", fmt.Errorf("the MAC address %s has lost a digit, since its other bytes keep their leading zeros", plain)
	}
	var mac net.HardwareAddr
	for _, group := range groups {
		bytes, _ := hex.DecodeString(strings.Repeat("0", len(group)%2) + group) // spelling has seen to the digits
		mac = append(mac, bytes...)
	}
	if mac[0]&1 != 0 || [6]byte(mac) == [6]byte{} {
		return "", fmt.Errorf("%s cannot be the address of one network card: check it for a typing error", mac)
	}
	return mac.String(), nil
}

func explain(plain string) string {
	switch {
	case scientific.MatchString(plain):
		return ": a spreadsheet has made it a number and lost digits, so type it again with colons"
	case shortened.MatchString(plain):
		return fmt.Sprintf(": a spreadsheet may have dropped its leading zeros, so check whether it is %012s", plain)
	case spelling.MatchString(strings.ReplaceAll(plain, "o", "0")):
		return ": it has the letter O where a zero may be meant"
	case longer.MatchString(plain):
		return ": it is longer than 6 bytes, as InfiniBand's are, so give the Ethernet card's"
	}
	return ", such as 3c:ec:ef:12:34:56"
}
