// Package light tests the real binary, agent and OpenSSH on a cluster of namespaces.
package light

import (
	"testing"

	"bastionctl/test/lab/rig"
)

// newLab returns two blank nodes and a bastion that has not been set up.
func newLab(t *testing.T) rig.Script {
	t.Parallel()
	return rig.ForTest(t, rig.Options{Light: 2})
}

// newCluster returns two ready nodes, with the user demo.
func newCluster(t *testing.T) rig.Script {
	s := newLab(t)
	s.BringUp()
	return s
}

const refused = 255 // ssh's exit status
