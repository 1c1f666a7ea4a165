package daemon

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/google/uuid"

	"bastionctl/internal/cluster"
	"bastionctl/internal/wire"
)

func (d *daemon) listenNodes() (net.Listener, error) {
	config, err := wire.ServerTLS(d.key)
	if err != nil {
		return nil, err
	}
	return tls.Listen("tcp4", netip.AddrPortFrom(d.cfg.Network.Address.Addr(), wire.Port).String(), config)
}

// nodeHandler serves a caller without a node's key nothing but enrolment, and the jobs that the admin has asked of it.
func (d *daemon) nodeHandler() http.Handler {
	enrolled := http.NewServeMux()
	enrolled.Handle("/images/", d.paced(d.images.Handler()))
	enrolled.HandleFunc("GET "+wire.BinaryPath, d.serveBinary)
	enrolled.HandleFunc("GET "+wire.LinkPath, d.serveLink)

	mux := http.NewServeMux()
	mux.Handle("POST "+wire.EnrolPath+"{node}", exchange(func(r *http.Request, report wire.Report) (any, error) {
		return d.cluster.Apply(applicant(r), report)
	}))
	mux.Handle("POST "+wire.InventoryPath, exchange(func(r *http.Request, parts []wire.Part) (any, error) {
		return nil, d.cluster.TakeInventory(applicant(r), parts)
	}))
	mux.Handle("POST "+wire.RescuePath+"{node}", exchange(d.hearRescue))
	mux.HandleFunc("PUT "+wire.EnrolPath+"{node}", d.serveEnrolment)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		key := wire.PeerKey(r.TLS)
		if _, known := d.cluster.Find(func(n cluster.Node) bool { return n.Holds(key) }); known {
			enrolled.ServeHTTP(w, r)
		} else if d.inRescue(r) {
			d.images.Handler().ServeHTTP(w, r)
		} else {
			http.Error(w, "no node has this key", http.StatusForbidden)
		}
	})
	return mux
}

func (d *daemon) serveBinary(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("If-None-Match") != d.binary.ETag {
		d.cluster.Upgrading(wire.PeerKey(r.TLS))
	}
	w.Header().Set("ETag", d.binary.ETag)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(d.binary.Content))
}

// applicant leaves zero what it cannot read, which matches no node.
func applicant(r *http.Request) (a cluster.Applicant) {
	a.From, _ = netip.ParseAddrPort(r.RemoteAddr)
	a.Node, _ = uuid.Parse(r.PathValue("node"))
	a.Adopted = r.URL.Query().Has(wire.AdoptedQuery)
	return a
}

// exchange bounds what a caller with no key can make us read.
func exchange[In any](answer func(*http.Request, In) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out any
		err := errors.Join(
			http.NewResponseController(w).SetReadDeadline(time.Now().Add(wire.Silence)),
			json.NewDecoder(http.MaxBytesReader(w, r.Body, wire.MaxReport)).Decode(&in),
		)
		if err == nil {
			out, err = answer(r, in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		_ = json.NewEncoder(w).Encode(out) // a node that misses it asks again
	}
}

func (d *daemon) serveEnrolment(w http.ResponseWriter, r *http.Request) {
	if err := d.cluster.Enrol(applicant(r), wire.PeerKey(r.TLS)); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	d.keeper.urge()
}

// serveLink holds a node's connection until it breaks, falls silent or is replaced.
func (d *daemon) serveLink(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	defer conn.Close()
	defer context.AfterFunc(r.Context(), func() { conn.Close() })()
	expect := func() error { return conn.SetDeadline(time.Now().Add(wire.Silence)) }
	_, err = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: bastion\r\nDate: %s\r\n\r\n", time.Now().UTC().Format(http.TimeFormat))
	if errors.Join(err, expect()) != nil {
		return
	}

	var link *cluster.Link
	err = wire.Receive(buffered, wire.MaxReport, func(report wire.Report) (err error) {
		if link != nil {
			return errors.Join(link.Report(report), expect())
		}
		if link, err = d.cluster.Connect(wire.PeerKey(r.TLS), report); err == nil {
			sender.Go(func() { sendWanted(conn, link) })
		}
		return err
	})
	if link != nil {
		link.Close(errors.Is(err, os.ErrDeadlineExceeded))
	}
}

func sendWanted(conn net.Conn, link *cluster.Link) {
	defer conn.Close()
	var sent []byte
	for range link.Changed {
		wanted, known := link.Wanted()
		if !known {
			continue
		}
		message, err := json.Marshal(wanted)
		if err == nil && !bytes.Equal(message, sent) {
			sent = message
			_, err = conn.Write(append(message, '\n'))
		}
		if err != nil {
			return
		}
	}
}
