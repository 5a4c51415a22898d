# The rules that levee init writes for this service, in serve mode. make example sets the two variables.
listen: "127.0.0.1:0"
admin: "127.0.0.1:0"
redis: {url: "${REDIS_URL}"}
mysql: {dsn: "${MYSQL_DSN}"}
rules:
  - name: shop
    key: "shop::{id}"
    table: shop
    mode: serve
    columns: [id, name, type_id, open_hours, avg_price, is_open, created_at]
    value:
      constants: {"@class": com.example.shop.Shop}
      names: camel
      nulls: keep
      time: iso_local
      fields:
        avg_price: {type_hint: java.math.BigDecimal}
        is_open: {name: open, as: bool}
    ttl: 30m
    absent:
      # Spring's NullValue, as Java serialises it.
      reply_base64: rO0ABXNyACtvcmcuc3ByaW5nZnJhbWV3b3JrLmNhY2hlLnN1cHBvcnQuTnVsbFZhbHVlAAAAAAAAAAECAAB4cA==
      ttl: 30m

  - name: product
    key: "cache:product:{id}"
    table: product
    mode: serve
    columns: [id, shop_id, title, note, cents, updated_at]
    value:
      names: camel
      nulls: omit
      time: epoch_ms
      zone: "+08:00"  # the JVM's, in which Hutool turns a LocalDateTime into milliseconds
      envelope: {data: data, expires: expireTime}
    ttl: 30m
    stale: forever
    absent: {reply: "", ttl: 2m}

  - name: customer
    key: "customer:{id}"
    table: customer
    type: hash
    mode: serve
    columns: [id, nick_name, city, points]
    value: {names: camel}
    ttl: 30m

  - name: shop_type
    key: "cache:shop-types"
    table: shop_type
    type: list
    mode: serve
    order_by: sort
    columns: [id, name, sort]
    value: {names: column, nulls: keep}
    ttl: 30m
