#!/bin/bash -p
# Compare this machine's devices with the image, then become the command. Only a refusal, which is exit 4, stops it.
case "${KILN_PREFLIGHT,,}" in 0 | off | no | false) exec "$@" ;; esac
[ "${1##*/}" = kiln ] && exec "$@"

# As process 1 it would ignore these. The command gets them back as they were.
trap 'exit 143' TERM
trap 'exit 130' INT
prefix="${KILN_PREFIX:-/opt/kiln}"
# In the background, so that a driver that hangs, and so cannot be killed, is left behind.
timeout -s KILL "${KILN_PREFLIGHT_SECONDS:-30}" "$prefix/bin/python" -I -m kernelkiln.preflight "$prefix/manifest.json" &
wait $! 2>/dev/null
[ $? = 4 ] && exit 4
trap - TERM INT
# A server runs this script itself, unless it finds this.
export KILN_PREFLIGHT_DONE=1
exec "$@"
