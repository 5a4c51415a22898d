// Gozero is a service that reads products through go-zero's cache, as objects_test.go describes.
// It is a module of its own, so that Levee does not depend on go-zero.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, ids []string) error {
	logx.Disable()
	cache, err := redis.NewRedis(redis.RedisConf{Host: os.Getenv("REDIS_ADDR"), Type: redis.NodeType, NonBlock: true})
	if err != nil {
		return err
	}
	model := productModel{conn: sqlc.NewNodeConn(sqlx.NewMysql(os.Getenv("MYSQL_DSN")+"?"+os.Getenv("OPTIONS")), cache)}
	for _, id := range ids {
		switch product, err := model.findOne(ctx, id); {
		case errors.Is(err, sqlc.ErrNotFound):
			fmt.Println("null")
		case err != nil:
			return fmt.Errorf("product %s: %w", id, err)
		default:
			fmt.Printf("%q\n", fmt.Sprintf("%+v", product))
		}
	}
	fmt.Println("queries:", model.queries)
	return nil
}
