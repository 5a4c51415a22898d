#!/bin/sh
# The package's files belong to this user's group, so it must exist first.
set -e
getent group levee >/dev/null || groupadd --system levee
getent passwd levee >/dev/null ||
	useradd --system --gid levee --home-dir /nonexistent --no-create-home --shell /usr/sbin/nologin levee
