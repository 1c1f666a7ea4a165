package wire

import (
	"crypto/ed25519"
	"time"

	"bastionctl/images"
)

const (
	// RescuePath, followed by a node's id, takes a RescueReport and gives the Rescue (POST).
	RescuePath = "/rescue/"
	// InventoryPath takes the Parts of a machine that is no node (POST).
	InventoryPath = "/inventory"
)

// RescueReport is sent as a heartbeat, with a key that lasts as long as the boot.
type RescueReport struct {
	Detail  string            `json:"detail"`
	HostKey ed25519.PublicKey `json:"host_key"` // once its sshd listens
}

// Rescue is what a node is to run in RAM. The zero value tells it to restart.
type Rescue struct {
	Name   string            `json:"name"`
	Image  images.Hash       `json:"image"`
	UserCA ed25519.PublicKey `json:"user_ca"`
	Now    time.Time         `json:"now"`
}

// MaxParts allows for a large disk shelf.
const MaxParts = 128

// Part is a line of an inventory.
type Part struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
}
