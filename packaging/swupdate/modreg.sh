#!/bin/sh
# A postinstall script for SWUpdate, which succeeds only once a release has passed its trial.
# Its data is: BUNDLE [--older]. A BUNDLE without a slash is an image of the same update.
set -eu

BOARD="${BOARD:-/usr/bin/board}"
SOCKET="${SOCKET:-/var/run/modreg.sock}"
# Seconds to wait for a board that is starting.
BOARD_TIMEOUT="${BOARD_TIMEOUT:-120}"

# shellcheck source=/dev/null
[ ! -r /etc/default/modreg ] || . /etc/default/modreg

ask() {
	"$BOARD" --socket "$SOCKET" "$@"
}

await_board() {
	left="$BOARD_TIMEOUT"
	while [ "$left" -gt 0 ] && ! ask releases > /dev/null 2>&1; do
		sleep 1
		left=$((left - 1))
	done
	ask releases > /dev/null
}

# Asks about this attempt alone, so that a refused update never takes the good release with it.
# A bad release may have killed the board, which knows the outcome once it is back.
settle() {
	ask "$1" --id "$id" 2> /dev/null || { await_board && ask "$1" --id "$id"; }
}

restart() {
	if [ -z "${RESTART:-}" ]; then
		echo "modreg: the release needs a restart of the board: set RESTART in /etc/default/modreg" >&2
		return 1
	fi
	sh -c "$RESTART"
}

bundle="${1:?give the name of the bundle as the data of this script}"
shift
case "$bundle" in
*/*) ;;
*) bundle="${TMPDIR:-/tmp}/$bundle" ;;
esac

await_board
id="swupdate-$(cat /proc/sys/kernel/random/uuid)"
trap 'settle rollback' EXIT
# shellcheck disable=SC2086 # It holds any number of words.
said="$(ask install "$bundle" --hold --id "$id" "$@" ${INSTALL_OPTIONS:-})"
case "$said" in
*"is staged"*) restart ;;
esac
settle wait
settle commit
trap - EXIT
