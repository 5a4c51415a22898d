// Package admin serves the HTTP port that operators and their tools read. It
// changes nothing, and shows no value and no secret. It does show key names.
package admin

import (
	"embed"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"levee/guard"
	"levee/internal/preflight"
)

const requestTimeout = 10 * time.Second

// policy lets the page load only its own files, and forbids its script to turn
// any string into markup: key names are whatever clients send.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed page
var page embed.FS

// NewServer returns the admin server. /readyz fails until the guard is ready, and
// while a server is unfit.
func NewServer(metrics prometheus.Gatherer, g *guard.Guard, gate *preflight.Gate) *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, page, "page/index.html")
	})
	mux.Handle("GET /page/{file}", http.FileServerFS(page))
	mux.Handle("GET /status.json", statusHandler(metrics, g, func() bool { return gate.Open() && isReady(g) }))
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !gate.Open() {
			http.Error(w, "a server is unfit; see the log", http.StatusServiceUnavailable)
			return
		}
		if !isReady(g) {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	return &http.Server{Handler: withPolicy(mux), ReadTimeout: requestTimeout, WriteTimeout: requestTimeout}
}

func isReady(g *guard.Guard) bool {
	select {
	case <-g.Ready():
		return true
	default:
		return false
	}
}

func withPolicy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
