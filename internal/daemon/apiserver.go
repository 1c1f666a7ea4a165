package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/api"
)

const maxRequest = 16 << 20

func listenAPI() (net.Listener, error) {
	dir := filepath.Dir(api.Socket)
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755), os.RemoveAll(api.Socket)); err != nil {
		return nil, err
	}
	l, err := net.Listen("unix", api.Socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(api.Socket, 0o666); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// A right says which callers may use an endpoint, by uid.
type right func(uid int) bool

func anyone(int) bool   { return true }
func root(uid int) bool { return uid == 0 }

func (d *daemon) apiHandler() http.Handler {
	mux := http.NewServeMux()
	proxy := func(uid int) bool { return uid == d.proxy.UID }
	handle(mux, anyone, api.GetStatus, d.status)
	handle(mux, root, api.ListEvents, d.listEvents)
	handle(mux, root, api.AddNodes, d.addNodes)
	handle(mux, root, api.ReplaceNode, d.replaceNode)
	handle(mux, root, api.ListStrangers, d.listStrangers)
	handle(mux, root, api.InspectStrangers, d.inspectStrangers)
	handle(mux, root, api.AdoptNodes, d.adoptNodes)
	handle(mux, root, api.RescueNode, d.rescueNode)
	handle(mux, root, api.EnterRescue, d.rescueLogin)
	handle(mux, root, api.RemoveNodes, d.removeNodes)
	handle(mux, root, api.OrderNodes, d.orderNodes)
	handle(mux, root, api.DrainNodes, d.drainNodes)
	handle(mux, root, api.TagNodes, d.tagNodes)
	handle(mux, root, api.RunCommand, d.runCommand)
	handle(mux, root, api.CancelOrders, d.cancelOrders)
	handle(mux, root, api.SelectNodes, d.selectNodes)
	handle(mux, root, api.NodeLogs, d.nodeLogs)
	handle(mux, root, api.ListImages, d.listImages)
	handle(mux, root, api.ShowImage, d.showImage)
	handle(mux, root, api.CaptureImage, d.captureImage)
	handle(mux, root, api.DiffImages, d.diffImages)
	handle(mux, root, api.RemoveImages, d.removeImages)
	handle(mux, root, api.ListUsers, d.listUsers)
	handle(mux, root, api.AddUser, d.addUser)
	handle(mux, root, api.ImportUsers, d.importUsers)
	handle(mux, root, api.DisableUsers, d.disableUsers)
	handle(mux, proxy, api.GetHostKeys, hostKeys)
	handle(mux, proxy, api.GetNetwork, d.network)
	handle(mux, proxy, api.CheckLogin, d.checkLogin)
	handle(mux, proxy, api.AdmitLogin, d.admitLogin)
	mux.Handle("PUT "+api.ImagePath+"{name}", guarded(root, func(r *http.Request) (any, error) {
		return d.importImage(r.Context(), r.PathValue("name"), r.Body)
	}))
	mux.Handle("GET "+api.ImagePath+"{name}", guarded(root, func(r *http.Request) (any, error) { return d.exportImage(r.PathValue("name")) }))
	return mux
}

func handle[In, Out any](mux *http.ServeMux, may right, endpoint api.Endpoint[In, Out], serve func(context.Context, In) (Out, error)) {
	mux.Handle(endpoint.Method+" "+endpoint.Path, guarded(may, func(r *http.Request) (any, error) {
		// Only once the body is read to its end does a caller's hanging up end the context.
		body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxRequest))
		var in In
		if err == nil && len(body) > 0 {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			return nil, err
		}
		return serve(r.Context(), in)
	}))
}

func guarded(may right, serve func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always can
		defer linger(w, r)
		if uid, err := callerUID(r); err != nil || !may(uid) {
			reply(w, http.StatusForbidden, api.Error{Message: "this account may not do that: admins run it with sudo"})
		} else if out, err := serve(r); err != nil {
			reply(w, http.StatusUnprocessableEntity, api.Error{Message: err.Error()})
		} else if raw, ok := out.(http.HandlerFunc); ok {
			raw(w, r)
		} else {
			reply(w, http.StatusOK, out)
		}
	}
}

// linger keeps reading after an early refusal. A caller who is still sending
// would otherwise see a broken pipe in place of the reason.
func linger(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	if errors.Join(control.Flush(), control.SetReadDeadline(time.Now().Add(5*time.Second))) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}

func callerUID(r *http.Request) (int, error) {
	raw, err := r.Context().Value(connKey{}).(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var credentials *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return int(credentials.Uid), nil
}
