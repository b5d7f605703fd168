#!/bin/bash -p
# Compare this machine's devices with the image, then become the command. Only a refusal, which is exit 4, stops it.
case "${VLLM_ENABLE_CUDA_COMPATIBILITY,,}" in 1 | true)
    # vLLM does this too, but only once its own process has started, which is too late for the loader.
    if [ ! -d "$VLLM_CUDA_COMPATIBILITY_PATH" ]; then
        echo "kiln: warning: VLLM_CUDA_COMPATIBILITY_PATH names no folder. Build the image with \`cuda_compat: true\`" >&2
    elif [ "${LD_LIBRARY_PATH%%:*}" != "$VLLM_CUDA_COMPATIBILITY_PATH" ]; then
        export LD_LIBRARY_PATH="$VLLM_CUDA_COMPATIBILITY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    fi
    ;;
esac
case "${KILN_PREFLIGHT,,}" in 0 | off | no | false) KILN_PREFLIGHT_DONE=1 exec "$@" ;; esac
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
