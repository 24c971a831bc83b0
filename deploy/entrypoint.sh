#!/bin/sh
# `bpr-stream` in the image: points numba at the kernels that were compiled when the image was built.
set -eu

# numba keys its cache by the exact CPU, so we name a level that many CPUs share, and only one that this CPU has.
if [ -z "${NUMBA_CPU_NAME:-}" ]; then
    case $(ld.so --help) in
        *"x86-64-v3 (supported"*) NUMBA_CPU_NAME=x86-64-v3 ;;
        *) NUMBA_CPU_NAME=generic ;;
    esac
    export NUMBA_CPU_NAME NUMBA_CPU_FEATURES=
fi

# numba reads no cache that it cannot write to. A copy serves any user, and a read-only root file system.
if [ -z "${NUMBA_CACHE_DIR:-}" ]; then
    NUMBA_CACHE_DIR=${TMPDIR:-/tmp}/bpr-stream-kernels-$(id -u)
    [ -d "$NUMBA_CACHE_DIR" ] || cp -RT /opt/bpr-stream/kernels "$NUMBA_CACHE_DIR"
    export NUMBA_CACHE_DIR
fi

exec /opt/bpr-stream/venv/bin/bpr-stream "$@"
