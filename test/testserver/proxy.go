package testserver

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// A Proxy is a network path to a server that can be cut or slowed.
type Proxy struct {
	// Addr is where clients connect in place of the server.
	Addr string

	toxi *toxiproxy.Proxy
}

// StartProxy starts a healthy path to the server at upstream.
func StartProxy(upstream string) (*Proxy, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	zerolog.SetGlobalLevel(zerolog.Disabled) // some toxics ignore the logger that is given
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &Proxy{Addr: addr, toxi: toxiproxy.NewProxy(api, upstream, addr, upstream)}
	if err := p.Restore(); err != nil {
		return nil, err
	}
	return p, nil
}

// NewProxy starts a proxy that lasts as long as the test.
func NewProxy(t testing.TB, upstream string) *Proxy {
	t.Helper()
	p, err := StartProxy(upstream)
	return forTest(t, p, err)
}

// Cut closes every connection and refuses new ones.
func (p *Proxy) Cut() { p.toxi.Stop() }

// Restore accepts connections again after a Cut.
func (p *Proxy) Restore() error { return p.toxi.Start() }

// SetLatency delays the server's replies by d, on open connections too.
func (p *Proxy) SetLatency(d time.Duration) error {
	return p.setToxic("latency", "latency", int(d.Milliseconds()))
}

// SetBandwidth limits each connection's replies to so many kB a second, in the place of any
// latency. Zero ends the limit.
func (p *Proxy) SetBandwidth(kilobytes int) error { return p.setToxic("bandwidth", "rate", kilobytes) }

// setToxic replaces the toxic, because toxiproxy updates one while its links read it.
func (p *Proxy) setToxic(kind, attribute string, amount int) error {
	p.toxi.Toxics.ResetToxics(context.Background())
	if amount == 0 {
		return nil
	}
	toxic := fmt.Sprintf(`{"type": %q, "attributes": {%q: %d}}`, kind, attribute, amount)
	_, err := p.toxi.Toxics.AddToxicJson(strings.NewReader(toxic))
	return err
}

// Close stops the proxy.
func (p *Proxy) Close() { p.Cut() }
