#!/bin/sh
# On a removal, as opposed to an upgrade, dpkg passes "remove" and rpm passes 0.
set -e
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
	systemctl disable --now levee.service
fi
