# yaml-language-server: $schema=/usr/share/doc/levee/levee.schema.json
#
# As it stands, Levee only relays. "levee init" writes the rules, and
# /usr/share/doc/levee/docs/configuration.md describes the settings.
listen: 127.0.0.1:6380
admin: 127.0.0.1:9380
redis:
  url: redis://127.0.0.1:6379

# mysql:
#   dsn: "levee:${file:/etc/levee/mysql-password}@tcp(127.0.0.1:3306)/shop"
# rules:
#   - name: shop
#     key: "cache:shop:{id}"
#     table: shop
#     columns: [id, name, address]
