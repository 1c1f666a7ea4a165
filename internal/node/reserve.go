package node

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Users can fill the data partition to its last block and inode. The reserve is
// held while they work and given up by init, so that the node still starts.
const (
	reserveDir   = Dir + "/reserve"
	reserveFiles = 256
	reserveEach  = 256 << 10
)

func holdReserve() error {
	err := os.MkdirAll(reserveDir, 0o700)
	for i := 0; i < reserveFiles && err == nil; i++ {
		var f *os.File
		if f, err = os.OpenFile(fmt.Sprint(reserveDir, "/", i), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			err = errors.Join(unix.Fallocate(int(f.Fd()), 0, 0, reserveEach), f.Close())
		}
	}
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("its disk was full when it started: free some of /scratch, or reimage it")
	}
	return err
}
