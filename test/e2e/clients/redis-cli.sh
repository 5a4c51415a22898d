#!/usr/bin/env bash
# redis-cli against LEVEE_URL, in the scene that clients_test.go describes.
set -euo pipefail
redis-cli --version

cli() { redis-cli --no-auth-warning -u "$LEVEE_URL" ${RESP:+"-$RESP"} "$@"; }
shop() { printf '{"id":%d,"name":"Shop no. %d."}' "$1" "$1"; }
lines() { printf '%s\n' "$@"; }

# want STEP GOT LINE...
want() {
	[[ $2 == "$(lines "${@:3}")" ]] && return
	echo "$1: got '$2', want '${*:3}'" >&2
	exit 1
}

want miss "$(cli GET shop:1)" "$(shop 1)"
want hit "$(cli GET shop:1)" "$(shop 1)"
want absent "$(cli --no-raw GET shop:999)" "(nil)"

want "before DEL" "$(cli GET shop:2)" outdated
want DEL "$(cli DEL shop:2)" 1
want "after DEL" "$(cli GET shop:2)" "$(shop 2)"

want --pipe "$({
	printf 'GET shop:3\r\n'
	printf 'INCR count\r\n%.0s' {1..1000}
} | cli --pipe | tail -n 1)" "errors: 0, replies: 1001"
want "fill by --pipe" "$(cli EXISTS shop:3)" 1

want transaction "$(lines MULTI "GET shop:4" "INCR count" EXEC | cli)" OK QUEUED QUEUED "$(shop 4)" 1001

want finished "$(cli SET finished "$(cli CLIENT INFO)")" OK
