// Package admin serves the HTTP port that operators and their tools read. It
// changes nothing, and shows no secret. Key names and the causes of failures go only to this machine.
package admin

import (
	"context"
	"embed"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"levee/backend/panics"
	"levee/guard"
)

const requestTimeout = 10 * time.Second

// policy lets the page load only its own files, and forbids its script to turn
// any string into markup: key names are whatever clients send.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed page
var page embed.FS

// Options are what the port shows.
type Options struct {
	Metrics    prometheus.Gatherer
	Guard      *guard.Guard
	Version    string
	Conditions func() []Condition
	// WhyNotReady returns "" when /readyz is to succeed.
	WhyNotReady func() string
}

// Start answers requests and keeps the history, until stop is called.
func Start(ln net.Listener, o Options) (stop func()) {
	recorder := &recorder{Options: o}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, page, "page/index.html")
	})
	mux.Handle("GET /page/{file...}", http.FileServerFS(page))
	mux.HandleFunc("GET /status.json", recorder.serveStatus)
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.Metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := o.WhyNotReady(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	server := &http.Server{Handler: withPolicy(mux), ReadTimeout: requestTimeout, WriteTimeout: requestTimeout}
	ctx, cancel := context.WithCancel(context.Background())
	var workers panics.Group
	workers.Keep(ctx, recorder.run)
	workers.Go(func() { _ = server.Serve(ln) })
	return func() {
		cancel()
		_ = server.Close()
	}
}

// isLocal reports whether a request is from this machine's own user. A loopback address is not enough:
// a local proxy may forward anybody's request, and any site can make a local browser send one under its own name.
func isLocal(r *http.Request) bool {
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	isPassedOn := r.Header.Get("Forwarded")+r.Header.Get("X-Forwarded-For")+r.Header.Get("X-Real-IP")+r.Header.Get("Via") != ""
	return err == nil && from.Addr().IsLoopback() && !isPassedOn && (host == "localhost" || net.ParseIP(host).IsLoopback())
}

func withPolicy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
