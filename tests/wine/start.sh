#!/bin/bash
# start.sh COMMAND...: as tests/monado/start.sh, in setup.sh's environment, where `wine` starts Windows programs
# and the bridge to Monado is the active OpenXR runtime. Run one at a time.
set -euo pipefail
if [ -z "${STYLEVR_IN_MONADO_TREE:-}" ]; then
    XR_ROOT=${WINE_BED:?}/debian exec bash "$(dirname "$0")/../monado/start.sh" bash "$0" "$@"
fi

# The host's pip and certificate settings name Linux paths, which Windows' pip must not see.
unset "${!PIP_@}" TMPDIR SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE XR_RUNTIME_JSON
export PIP_NO_INDEX=1 PIP_FIND_LINKS='C:\wheels' PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
export WINEPREFIX=$WINE_BED/prefix WINEDEBUG=${WINEDEBUG:--all} WINEPATH='C:\Python'
# Microsoft's C and C++ runtimes replace Wine's, which lack what numpy calls. With no debugger a crash exits at once.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase,vcruntime140,vcruntime140_1=n,b"
WINEDLLOVERRIDES+=";msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait=n"
export LC_ALL=C.UTF-8        # which Wine takes as English, with code pages 1252 and 437
export KMP_AFFINITY=disabled # else torch aborts on a NUMA call that Wine lacks

mkdir -p "$WINEPREFIX" /run/user/0
wineserver --persistent </dev/null &>/dev/null # else Wine's services would inherit COMMAND's pipes, and hold them open
wine wineboot </dev/null &>/dev/null
status=0
"$@" || status=$?
wineserver --kill || true # it saves the registry
exit $status
