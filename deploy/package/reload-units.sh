#!/bin/sh
# Starts and restarts nothing: an upgrade may have steps of its own in the changelog.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
