package pxe

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"github.com/insomniacslk/dhcp/iana"
)

const everyone = "255.255.255.255:67"

// dhclient returns what dhclient printed until it had an address. Its script
// is env, which shows the lease and configures nothing.
func dhclient(t *testing.T) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	cmd := exec.CommandContext(ctx, "ip", "netns", "exec", "node", "dhclient", "-d", "--no-pid",
		"-sf", "/usr/bin/env", "-cf", "/dev/null", "-lf", t.TempDir()+"/leases", "eth0")
	out, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	defer func() { cancel(); _ = cmd.Wait() }()
	var said strings.Builder
	for lines := bufio.NewScanner(out); lines.Scan() && !strings.HasPrefix(lines.Text(), "bound to"); {
		fmt.Fprintln(&said, lines.Text())
	}
	return said.String()
}

func curl(t *testing.T, args string) string {
	t.Helper()
	return sh(t, "ip netns exec node curl --silent --noproxy '*' --max-time 30 "+args)
}

func status(t *testing.T, args string) string {
	t.Helper()
	return curl(t, "-o /dev/null -w '%{http_code}' "+args)
}

// tftpRead sends a read request and returns the first answer.
func tftpRead(t *testing.T, conn net.PacketConn, name string, options ...string) (answer, from string) {
	t.Helper()
	send(t, conn, "10.20.0.1:69", []byte("\x00\x01"+strings.Join(append([]string{name, "octet"}, options...), "\x00")+"\x00"))
	packet, from := receive(t, conn)
	return string(packet), from
}

const tftpNotFound = "\x00\x05\x00\x01file not found\x00"

func TestDhclientGetsItsAddress(t *testing.T) {
	inventory := serve(t, &Boot{})
	sh(t, "ip -n node address flush dev eth0")
	said := dhclient(t)
	for _, want := range []string{"reason=BOUND", "new_ip_address=10.20.0.11", "new_subnet_mask=255.255.252.0",
		"new_routers=10.20.0.1", "new_host_name=gpu01", "new_domain_name_servers=10.20.0.1", "new_domain_name=lab", "DHCPACK of 10.20.0.11 from 10.20.0.1"} {
		if !strings.Contains(said, want+"\n") {
			t.Errorf("no %s in\n%s", want, said)
		}
	}
	inventory.wantSteps(t)
}

// Requests are answered in order, so if the first answer is to the last
// request, there was none to the others.
func TestOnlyTheClusterIsAnswered(t *testing.T) {
	inventory := serve(t, &Boot{})
	send(t, udpOn(t, "outside", "0.0.0.0:68"), everyone, request(t, nodeMAC, firmware("", 0)).ToBytes())
	conn := udpOn(t, "node", "0.0.0.0:68")
	known := request(t, nodeMAC, firmware("", 7))
	for _, packet := range [][]byte{[]byte("junk"), request(t, nodeMAC[:3]).ToBytes(), known.ToBytes()} {
		send(t, conn, everyone, packet)
	}
	packet, _ := receive(t, conn)
	offer, err := dhcpv4.FromBytes(packet)
	must(t, err)
	if offer.TransactionID != known.TransactionID {
		t.Errorf("the first answer was %s", offer.Summary())
	}
	inventory.wantSteps(t, "gpu01 offer UEFI")
}

func TestUdhcpcBorrowsAnAddressThatNobodyHas(t *testing.T) {
	inventory := serve(t, &Boot{})
	sh(t, "ip -n node link add link eth0 bmc up address "+strangerMAC.String()+" type macvlan; ip netns exec node sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore'")
	said := sh(t, "ip netns exec node busybox udhcpc -fnq -T 10 -i bmc -x hostname:bmc1 -V board -s /bin/true 2>&1")
	if !strings.Contains(said, "lease of 10.20.0.100 obtained from 10.20.0.1, lease time 3600") {
		t.Errorf("udhcpc said %s", said)
	}
	inventory.wantSteps(t, "met {52:54:00:00:00:02  board bmc1", "avoided 10.20.0.99", "met")
}

func TestAStrangersRequests(t *testing.T) {
	inventory := serve(t, &Boot{})
	conn := udpOn(t, "node", "0.0.0.0:68")
	ask := func(kind dhcpv4.MessageType, modifiers ...dhcpv4.Modifier) {
		send(t, conn, everyone, request(t, strangerMAC, append(modifiers, firmware("", 7), dhcpv4.WithMessageType(kind))...).ToBytes())
	}
	told := func(want string) {
		t.Helper()
		packet, _ := receive(t, conn)
		resp, err := dhcpv4.FromBytes(packet)
		must(t, err)
		if got := fmt.Sprint(resp.MessageType(), " ", resp.YourIPAddr, " ", resp.IPAddressLeaseTime(0), resp.BootFileName); got != want {
			t.Errorf("told %q, want %q", got, want)
		}
	}
	has, wants := dhcpv4.WithClientIP(net.IP{10, 20, 0, 99}), func(last byte) dhcpv4.Modifier {
		return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.IP{10, 20, 0, last}))
	}
	ask(dhcpv4.MessageTypeRequest, wants(50)) // another server's, for all we know
	ask(dhcpv4.MessageTypeRequest, has)
	told("ACK 10.20.0.99 1h0m0s")
	ask(dhcpv4.MessageTypeRequest, wants(11))
	told("NAK 0.0.0.0 0s")
	ask(dhcpv4.MessageTypeRequest, wants(50), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(address.Addr().AsSlice())))
	told("NAK 0.0.0.0 0s")
	ask(dhcpv4.MessageTypeInform, has)
	told("ACK 0.0.0.0 0s")
	ask(dhcpv4.MessageTypeRelease, has)
	inventory.wantSteps(t, "released 10.20.0.99")
	ask(dhcpv4.MessageTypeDecline, wants(99))
	inventory.wantSteps(t, "avoided 10.20.0.99")
	ask(dhcpv4.MessageTypeDiscover, dhcpv4.WithOption(dhcpv4.OptRelayAgentInfo(dhcpv4.OptGeneric(dhcpv4.AgentCircuitIDSubOption, []byte("Gi1/7")))))
	told("OFFER 10.20.0.100 1h0m0s")
	inventory.wantSteps(t, "met {52:54:00:00:00:02 UEFI   Gi1/7}")
}

func TestEachExchangeIsReportedOnce(t *testing.T) {
	inventory := serve(t, &Boot{})
	conn := udpOn(t, "node", "0.0.0.0:68")
	discover := request(t, nodeMAC, firmware("", 0))
	accept := request(t, nodeMAC, firmware("", 0), dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest), dhcpv4.WithClientIP(nodeIP.AsSlice()))
	for _, req := range []*dhcpv4.DHCPv4{discover, discover, accept, request(t, nodeMAC, firmware("", 0)), request(t, nodeMAC, firmware("", 11))} {
		send(t, conn, everyone, req.ToBytes())
		receive(t, conn)
	}
	inventory.wantSteps(t, "gpu01 offer BIOS", "gpu01 offer BIOS", "gpu01 unsupported no loader")
}

func TestNothingListensOnTheUplink(t *testing.T) {
	serve(t, &Boot{})
	sh(t, "echo 0 >/proc/sys/net/ipv4/icmp_ratemask") // refusals are rate-limited
	for addr, network := range map[string]string{"192.0.2.1:67": "udp", "10.20.0.1:67": "udp", "10.20.0.1:69": "udp", "10.20.0.1:7080": "tcp"} {
		var conn net.Conn
		var err error
		on(t, "outside", func() { conn, err = net.Dial(network, addr) })
		if err == nil {
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			fmt.Fprint(conn, "hello")
			_, err = conn.Read(make([]byte, 1))
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s %s: got %v, want a refusal", network, addr, err)
		}
	}
}

func TestAtftpGetsTheLoaders(t *testing.T) {
	inventory := serve(t, &Boot{})
	for _, name := range []string{biosLoader, uefiLoader} {
		sh(t, fmt.Sprintf("ip netns exec node atftp --get -r /%s -l %s/got 10.20.0.1; cmp %[2]s/got %s/%[1]s", name, t.TempDir(), DefaultLoaderDir))
		inventory.wantSteps(t, "gpu01 loader "+name)
	}
}

func TestTFTPOptions(t *testing.T) {
	inventory := serve(t, &Boot{})
	loader, err := os.Stat(DefaultLoaderDir + "/" + uefiLoader)
	must(t, err)
	conn := udpOn(t, "node", "10.20.0.11:0")
	for _, tt := range []struct{ option, asked, granted string }{{"tsize", "0", fmt.Sprint(loader.Size())}, {"blksize", "9000", "1468"}, {"BLKSIZE", "1024", "1024"}} {
		got, from := tftpRead(t, conn, uefiLoader+"\xff", tt.option, tt.asked)
		if want := "\x00\x06" + strings.ToLower(tt.option) + "\x00" + tt.granted + "\x00"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		send(t, conn, from, []byte("\x00\x05\x00\x08User aborted the transfer\x00"))
		conn = udpOn(t, "node", "10.20.0.11:0")
	}
	inventory.wantSteps(t)
}

func TestCurlGetsTheBootFiles(t *testing.T) {
	kernel := strings.Repeat("kernel", 10000)
	inventory := serve(t, &Boot{Args: func() []string { return []string{"quiet", "panic=10"} }, Kernel: fileOf(kernel), Initrd: fileOf("initrd")})
	const script = `#!ipxe
kernel http://10.20.0.1:7080/kernel.img initrd=initrd.img quiet panic=10 || exit 1
initrd --name initrd.img http://10.20.0.1:7080/initrd.img || exit 1
boot || exit 1
exit 1
`
	for _, file := range [][2]string{{scriptName, script}, {kernelName, kernel}, {initrdName, "initrd"}} {
		name, content := file[0], file[1]
		got := curl(t, "-w ' %header{content-length}' "+bootURL(address.Addr(), name))
		if want := fmt.Sprint(content, " ", len(content)); got != want {
			t.Errorf("%s: got %.300q, want %.300q", name, got, want)
		}
	}
	inventory.wantSteps(t, "gpu01 kernel", "gpu01 initrd")
}

func TestFailuresReachTheLoader(t *testing.T) {
	short := fileOf("kernel")
	short.Size++
	missing := File{Size: 1, Open: func() (io.ReadCloser, error) { return nil, os.ErrNotExist }}
	inventory := serve(t, &Boot{Args: func() []string { return []string{"a b"} }, Kernel: short, Initrd: missing})
	if got := curl(t, bootURL(address.Addr(), scriptName)); got != "#!ipxe\nexit 1\n" {
		t.Errorf("with a bad argument, got the script %q", got)
	}
	if got := curl(t, bootURL(address.Addr(), kernelName)+" -o /dev/null || echo $?"); got != "18\n" {
		t.Errorf("for a short kernel curl's exit status is %q, want 18 (partial file)", got)
	}
	if got := status(t, bootURL(address.Addr(), initrdName)); got != "503" {
		t.Errorf("for a missing initramfs, got status %s", got)
	}
	if got, _ := tftpRead(t, udpOn(t, "node", "10.20.0.11:0"), "ipxe.iso"); got != tftpNotFound {
		t.Errorf("for a file that is no loader, got %.40q", got)
	}
	inventory.wantSteps(t, `gpu01 unsent boot.ipxe: kernel argument "a b" would not pass through the loader unchanged`, "gpu01 unsent kernel.img: EOF", "gpu01 unsent initrd.img: file does not exist")
}

func TestFilesGoOnlyToMachinesThatShouldBoot(t *testing.T) {
	for source, boot := range map[string]*Boot{"10.20.0.99": {Kernel: fileOf("k"), Initrd: fileOf("i")}, "10.20.0.11": nil} {
		t.Run(source, func(t *testing.T) {
			serve(t, boot)
			for _, name := range []string{scriptName, kernelName, initrdName} {
				if got := status(t, "--interface "+source+" "+bootURL(address.Addr(), name)); got != "404" {
					t.Errorf("%s: got status %s", name, got)
				}
			}
			if got, _ := tftpRead(t, udpOn(t, "node", source+":0"), biosLoader); got != tftpNotFound {
				t.Errorf("TFTP: got %.40q", got)
			}
		})
	}
}

func TestListenOpensAllOrNone(t *testing.T) {
	wire(t)
	listen := func(iface, want string) {
		t.Helper()
		server, err := Listen(Config{Interface: iface, Address: address})
		if err == nil {
			server.Close()
		}
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
	listen("", "finding cluster interface")
	// These sockets have SO_REUSEADDR and SO_REUSEPORT, as most DHCP servers' do.
	for device, want := range map[string]string{"": `"pxe.test" (pid `, "lan": "holds port 67", "wan": ""} {
		rival, err := server4.NewIPv4UDPConn(device, &net.UDPAddr{Port: 67})
		must(t, err)
		listen("lan", want)
		rival.Close()
	}
	rival, err := net.Listen("tcp", ":7080")
	must(t, err)
	listen("lan", "holds port 7080")
	rival.Close()
	listen("lan", "")
	sh(t, "ip address flush dev lan")
	listen("lan", "lacks the address 10.20.0.1")
}

func TestCheckLoaders(t *testing.T) {
	must(t, CheckLoaders(DefaultLoaderDir))
	if err := CheckLoaders(t.TempDir()); err == nil || !strings.Contains(err.Error(), "apt install ipxe") {
		t.Errorf("got %v, want the package to install", err)
	}
}

func TestSecureBootGetsShimGRUBAndItsScript(t *testing.T) {
	boot := &Boot{Args: func() []string { return []string{"quiet"} }, Signed: func() bool { return true }, Shim: fileOf("shim"), GRUB: fileOf("grub")}
	for client, want := range map[iana.Arch]string{0: biosLoader, 7: ShimLoader} {
		if got := reply(request(t, nodeMAC, firmware("", client)), Machine{IP: nodeIP, Boot: boot}).BootFileName; got != want {
			t.Errorf("%v is offered %s", client, got)
		}
	}
	inventory := serve(t, boot)
	for name, want := range map[string]string{ShimLoader: "shim", `\` + grubLoader: "grub", "/" + grubConfig: "linux /kernel.img quiet\ninitrd /initrd.img\nboot\nreboot\n"} {
		conn := udpOn(t, "node", "10.20.0.11:0")
		got, from := tftpRead(t, conn, name)
		if send(t, conn, from, []byte("\x00\x04\x00\x01")); got != "\x00\x03\x00\x01"+want {
			t.Errorf("%s: got %q", name, got)
		}
	}
	for _, name := range []string{"revocations.efi", keyManager} {
		if got, _ := tftpRead(t, udpOn(t, "node", "10.20.0.11:0"), name); got != tftpNotFound {
			t.Errorf("%s: got %q", name, got)
		}
	}
	inventory.wantSteps(t, "gpu01 loader "+ShimLoader)
}
