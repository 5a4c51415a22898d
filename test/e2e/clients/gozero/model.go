package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
)

// A Product has the types that goctl gives the columns. It has no json tags either, so
// go-zero caches it under the names of its fields.
type Product struct {
	Id         int64           `db:"id"` //nolint:revive // goctl's spelling, which is what gets cached
	Name       string          `db:"name"`
	Note       sql.NullString  `db:"note"`
	Price      float64         `db:"price"`
	Discount   sql.NullFloat64 `db:"discount"`
	Views      uint64          `db:"views"`
	Stock      sql.NullInt64   `db:"stock"`
	OnSale     int64           `db:"on_sale"`
	Attributes sql.NullString  `db:"attributes"`
	ReleasedOn time.Time       `db:"released_on"`
	CreatedAt  time.Time       `db:"created_at"`
	UpdatedAt  time.Time       `db:"updated_at"`
	SoldOutAt  sql.NullTime    `db:"sold_out_at"`
}

type productModel struct {
	conn sqlc.CachedConn
	// queries counts the reads that the cache did not answer.
	queries int
}

func (m *productModel) findOne(ctx context.Context, id string) (Product, error) {
	var product Product
	err := m.conn.QueryRowCtx(ctx, &product, fmt.Sprint("cache:product:id:", id), func(ctx context.Context, conn sqlx.SqlConn, v any) error {
		m.queries++
		return conn.QueryRowCtx(ctx, v, "SELECT * FROM product WHERE id = ? LIMIT 1", id)
	})
	return product, err
}
