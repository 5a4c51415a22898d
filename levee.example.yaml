# A starting point for "levee serve --config FILE".
# docs/configuration.md and docs/values.md describe every setting.

listen: 127.0.0.1:6380 # point your Redis clients here
admin: 127.0.0.1:9380 # /healthz, /readyz and /metrics

redis:
  url: redis://127.0.0.1:6379 # with a password: redis://:${REDIS_PASSWORD}@127.0.0.1:6379

mysql:
  dsn: "app:${MYSQL_PASSWORD}@tcp(127.0.0.1:3306)/shop"
  max_conns: 16
  max_qps: 15000
  timeout: 1s

rules:
  # GET cache:shop:7 gives {"id":7,"name":"...","address":"..."}.
  - name: shop
    key: "cache:shop:{id}"
    table: shop
    columns: [id, name, address]
    ids:
      id: {min: 1}
    ttl: 30m
    jitter: 10%

  # GET cache:vouchers:7 gives all of shop 7's vouchers as a JSON array.
  - name: vouchers
    key: "cache:vouchers:{shop_id}"
    table: voucher
    columns: [id, title, pay_value, end_time]
    many: true
    value: {names: camel, nulls: omit, time: epoch_ms}
    absent: {reply: "[]", ttl: 1m}

  # A join. The table is the one that has a row for each key.
  - name: shop_card
    key: "cache:shop-card:{id}"
    table: shop
    query: |
      SELECT s.id, s.name, t.name AS type
      FROM shop s JOIN shop_type t ON t.id = s.type_id
      WHERE s.id = :id
    ttl: 10m
