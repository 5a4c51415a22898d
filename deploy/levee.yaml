# Levee's configuration in compose.yaml, which publishes these ports on the
# host's loopback address only.
listen: 0.0.0.0:6380
admin: 0.0.0.0:9380
redis:
  url: "redis://:${REDIS_PASSWORD}@redis:6379"
mysql:
  dsn: "levee:${MYSQL_PASSWORD}@tcp(mysql:3306)/shop"
rules:
  - name: shop
    key: "cache:shop:{id}"
    table: shop
    columns: [id, name, address, rating, updated_at]
