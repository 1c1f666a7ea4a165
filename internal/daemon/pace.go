package daemon

import (
	"context"
	"net/http"

	"golang.org/x/time/rate"

	"bastionctl/internal/config"
	"bastionctl/internal/wire"
)

func pace(cfg config.Config) wire.Pace {
	return wire.Pace{Fixed: cfg.Reimage.BackgroundMbit, Bastion: wire.LinkSpeed(cfg.Network.LAN)}
}

const pacedBurst = 256 << 10

// paced holds all running nodes together to the background rate. Each keeps to
// it too, but nodes that lack different pieces all fetch from the bastion.
func (d *daemon) paced(images http.Handler) http.HandlerFunc {
	limiter := rate.NewLimiter(rate.Inf, pacedBurst)
	return func(w http.ResponseWriter, r *http.Request) {
		if d.cluster.Running(wire.PeerKey(r.TLS)) {
			limiter.SetLimit(rate.Limit(pace(d.cfg).Rate(0)))
			w = pacedWriter{w, r.Context(), limiter}
		}
		images.ServeHTTP(w, r)
	}
}

type pacedWriter struct {
	http.ResponseWriter
	ctx     context.Context
	limiter *rate.Limiter
}

func (w pacedWriter) Write(p []byte) (int, error) {
	if err := w.limiter.WaitN(w.ctx, min(len(p), pacedBurst)); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(p)
}

func (w pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
