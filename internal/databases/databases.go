// Package databases opens a database of the kind that its settings name. It is the only
// package that imports the package of any kind, so a new kind needs just a case in Open.
package databases

import (
	"fmt"
	"log/slog"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/mysql"
	"levee/backend/postgres"
	"levee/config"
)

// A Database is what every kind provides.
type Database interface {
	backend.Server
	catalog.Catalog
	Close()
}

// Open prepares the connections to a database. It does not connect.
func Open(settings config.Database, log *slog.Logger) (Database, error) {
	switch settings.Kind {
	case config.MySQL:
		return mysql.Open(settings, log)
	case config.PostgreSQL:
		return postgres.Open(settings, log)
	default:
		return nil, fmt.Errorf("%s: this build has no support for %q", settings.Section(), settings.Kind)
	}
}
