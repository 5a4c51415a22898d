package backend

import (
	"context"
	"errors"

	"levee/backend/checks"
	"levee/config"
)

// A Database holds the tables that rules read.
type Database interface {
	// Bind checks rule against the schema. A *RuleError means that the rule
	// is wrong; any other error may pass, and Bind can be called again.
	Bind(ctx context.Context, budget Budget, rule config.Rule) (Loader, error)

	// Preflight tests whether Levee can keep its promises on the server, and changes nothing there.
	// What is wrong with the server or the settings is in the report. An error means that the
	// server did not answer.
	Preflight(ctx context.Context, budget Budget) (checks.Report, error)

	// TakeCredentials makes new connections use the password and the certificates in settings,
	// which name the same server and user as before. If the server refuses them, it fails and
	// changes nothing. If the server does not answer, it takes them untested.
	TakeCredentials(ctx context.Context, settings config.Database) error
}

// Databases maps the names in the configuration to their databases. The main database's name is empty.
type Databases map[string]Database

// A Movable is a Database whose address can come to lead to another server.
type Movable interface {
	// FollowAddress is called every second, by one goroutine. It moves to the server that the
	// address leads to. From its first call on, a server that is read-only is not used.
	// It returns why its last probe found no primary, or an ErrNoRoom, or nil.
	FollowAddress(ctx context.Context, budget Budget) error
	// Incarnation changes whenever the server in use has restarted or is another. It is
	// empty until a server has answered, and does not block.
	Incarnation() string
}

// A Server is a Database with all that is optional for one. Each kind of database that the
// configuration can name is a Server. The demo's database and the tests' need not be.
type Server interface {
	Database
	Feed
	Movable
}

// ErrReadOnly means that the server is taken for a replica, whose rows may be old.
var ErrReadOnly = errors.New("the server is read-only, so its rows may be old; waiting for its dsn to lead to a primary")

// Unlimited is the Budget of a caller that sends few statements, or has paid for them already.
type Unlimited struct{}

// Spend admits any number of statements, until ctx ends.
func (Unlimited) Spend(ctx context.Context, _ int) error { return ctx.Err() }
