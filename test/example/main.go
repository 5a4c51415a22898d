// Command example runs the shop service of examples/spring-boot on a throwaway Redis
// and MySQL, until it is interrupted. make example builds what it needs.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"levee/test/testserver"
)

// zone is the one that the example's levee.yaml expects of the JVM.
const zone = "Asia/Shanghai"

type options struct {
	dir, levee string
	ownCache   bool
}

func main() {
	var o options
	flag.StringVar(&o.dir, "dir", "examples/spring-boot", "the example's `folder`")
	flag.StringVar(&o.levee, "levee", "./levee", "Levee's `binary`")
	flag.BoolVar(&o.ownCache, "own-cache", false, "start no Levee, and let the service fill its own cache")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	redis, err := testserver.StartRedis()
	if err != nil {
		return err
	}
	defer redis.Close()
	mysql, err := testserver.StartMySQL()
	if err != nil {
		return err
	}
	defer mysql.Close()
	db, err := createShop(mysql, o.dir)
	if err != nil {
		return err
	}
	defer db.Close()
	fmt.Printf("Redis    %s\nMySQL    %s\n", redis.URL(), db.DSN())

	cache, profile := redis.Addr, "default"
	if !o.ownCache {
		serve := exec.Command(o.levee, "serve", "--config", filepath.Join(o.dir, "levee.yaml"))
		serve.Env = append(os.Environ(), "REDIS_URL="+redis.URL(), "MYSQL_DSN="+db.DSN())
		levee, addrs, err := start(serve, `msg=listening listen=(\S+) admin=(\S+)\s`)
		if err != nil {
			return err
		}
		defer levee.Kill()
		fmt.Printf("Levee    redis://%s\nStatus   http://%s/\n", addrs[0], addrs[1])
		cache, profile = addrs[0], "levee"
	}

	service, port, err := start(exec.Command("java", "-XX:TieredStopAtLevel=1", "-Duser.timezone="+zone, "-jar", filepath.Join(o.dir, "target/shop.jar"),
		"--server.port=0", "--spring.profiles.active="+profile,
		"--spring.data.redis.url=redis://"+cache, "--spring.datasource.url="+db.JDBC()), `Tomcat started on port (\d+) `)
	if err != nil {
		return err
	}
	defer service.Kill()
	fmt.Printf("Service  http://127.0.0.1:%s\n\n", port[0])
	fmt.Printf("Try /shops/1, /products/1, /customers/1 and /shop-types. Change rows with\n\n  %s\n\nCtrl-C stops it all.\n", db.Shell())
	<-ctx.Done()
	return nil
}

// createShop makes the example's tables, for a user who may also change them and follow the binlog.
func createShop(mysql *testserver.MySQL, dir string) (*testserver.Database, error) {
	schema, err := os.ReadFile(filepath.Join(dir, "schema.sql"))
	if err != nil {
		return nil, err
	}
	db, err := mysql.CreateDatabase()
	if err != nil {
		return nil, err
	}
	const grants = "GRANT INSERT, UPDATE, DELETE ON %[1]s.* TO %[1]s; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s;"
	if _, err := db.Admin.Exec(fmt.Sprintf(grants, db.Name) + string(schema)); err != nil {
		db.Close()
		return nil, fmt.Errorf("load schema.sql: %w", err)
	}
	return db, nil
}

// start runs cmd until its output matches ready, and returns that pattern's groups.
func start(cmd *exec.Cmd, ready string) (*testserver.Process, []string, error) {
	process, err := testserver.StartProcess(cmd)
	if err != nil {
		return nil, nil, err
	}
	match, err := process.WaitForLog(ready)
	if err != nil {
		process.Kill()
		return nil, nil, err
	}
	return process, match[1:], nil
}
