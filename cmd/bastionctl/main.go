// Bastionctl turns a Linux server into the head of a GPU cluster.
package main

import (
	"os"

	"bastionctl/internal/cli"
)

func main() { os.Exit(cli.Main()) }
