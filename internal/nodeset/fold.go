package nodeset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Fold writes names as a set that Select takes, such as gpu[01-03,07],login.
func Fold(names []string) string {
	names = slices.SortedFunc(slices.Values(names), Compare)
	var sets []string
	for len(names) > 0 {
		prefix, _ := splitNumber(names[0])
		var numbers []string
		for _, name := range names {
			p, number := splitNumber(name)
			if p != prefix || number == "" {
				break
			}
			numbers = append(numbers, number)
		}
		if len(numbers) < 2 {
			sets, names = append(sets, names[0]), names[1:]
			continue
		}
		sets, names = append(sets, prefix+"["+foldNumbers(numbers)+"]"), names[len(numbers):]
	}
	return strings.Join(sets, ",")
}

// splitNumber takes at most six digits, which is as far as a range is worth following.
func splitNumber(name string) (prefix, number string) {
	cut := max(len(strings.TrimRightFunc(name, isDigit)), len(name)-6)
	return name[:cut], name[cut:]
}

func foldNumbers(numbers []string) string {
	var ranges []string
	for len(numbers) > 0 {
		first, _ := strconv.Atoi(numbers[0])
		n := 1
		for n < len(numbers) && numbers[n] == fmt.Sprintf("%0*d", len(numbers[0]), first+n) {
			n++
		}
		if n == 1 {
			ranges = append(ranges, numbers[0])
		} else {
			ranges = append(ranges, numbers[0]+"-"+numbers[n-1])
		}
		numbers = numbers[n:]
	}
	return strings.Join(ranges, ",")
}
