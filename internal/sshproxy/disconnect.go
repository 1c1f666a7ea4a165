package sshproxy

import (
	"reflect"
	"time"
	"unsafe"

	"golang.org/x/crypto/ssh"
)

// A client that has no session, as with ssh -N, shows only one kind of message:
// SSH_MSG_DISCONNECT. The library has no call that sends it (see the TODO in
// ssh.Conn), so this file borrows its packet writer.

//go:linkname writePacket golang.org/x/crypto/ssh.(*handshakeTransport).writePacket
func writePacket(transport unsafe.Pointer, packet []byte) error

// disconnect closes conn, and tells the other end why.
func disconnect(conn ssh.Conn, reason string) {
	defer conn.Close()
	defer time.AfterFunc(time.Second, func() { conn.Close() }).Stop() // the other end may not be reading
	transport := reflect.ValueOf(conn).Elem().FieldByName("transport")
	if transport.Kind() != reflect.Interface || transport.Elem().Type().String() != "*ssh.handshakeTransport" {
		return
	}
	const byApplication = 11 // RFC 4253, 11.1
	_ = writePacket(transport.Elem().UnsafePointer(), ssh.Marshal(struct {
		Code              uint32 `sshtype:"1"`
		Message, Language string
	}{Code: byApplication, Message: notice(reason)}))
}
