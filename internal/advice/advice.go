// Package advice has the error that says what to do about it.
package advice

import (
	"errors"
	"fmt"
)

// Finding is a problem with its one fix.
type Finding struct {
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

func (f Finding) Error() string { return f.Problem + ": " + f.Fix }

// Problem begins a Finding.
func Problem(format string, args ...any) Finding {
	return Finding{Problem: fmt.Sprintf(format, args...)}
}

// Do completes it.
func (f Finding) Do(format string, args ...any) error {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// All takes joined errors apart. One that is no Finding has no fix.
func All(err error) (findings []Finding) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			findings = append(findings, All(part)...)
		}
	} else if f, ok := errors.AsType[Finding](err); ok {
		findings = append(findings, f)
	} else if err != nil {
		findings = append(findings, Finding{Problem: err.Error()})
	}
	return findings
}
