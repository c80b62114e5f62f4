#!/bin/bash
# start.sh COMMAND...: runs COMMAND in setup.sh's root file system, on a private X server, where `monado-service`
# starts a simulated headset. Needs root. Only SIGKILL stops it early.
#
# New namespaces isolate it from the host:
#   mount  the tree's /usr and /etc replace the host's, while the checkout and its venv stay visible
#   net    loopback only, because the simulated headset accepts unauthenticated commands on every address
#   pid    every process that COMMAND started exits with it
set -euo pipefail
tree=${XR_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/xr-testbed/trixie}
[ -e "$tree/.ready" ] || { echo "Run tests/monado/setup.sh first." >&2; exit 2; }
if [ "${1:-}" != --inside ]; then
    exec unshare --mount --propagation private --net --pid --fork --kill-child --mount-proc bash "$0" --inside "$@"
fi
[ $$ = 1 ] || { echo "--inside is for this script's own use." >&2; exit 2; }
shift

mkdir -p /tmp/.X11-unix
mount -t tmpfs tmpfs /tmp/.X11-unix
mount -t tmpfs tmpfs /run
mount --bind /usr/local "$tree/usr/local" # the host's Python may be there
mount --bind "$tree/etc" /etc
mount --rbind "$tree/usr" /usr
hash -r
/usr/sbin/ip link set lo up

export DISPLAY=:71 XDG_RUNTIME_DIR=/run/xr XDG_CONFIG_HOME=/run/xr STYLEVR_IN_MONADO_TREE=1
export XR_RUNTIME_JSON=/usr/share/openxr/1/openxr_monado.json
export LIBGL_ALWAYS_SOFTWARE=1 VK_DRIVER_FILES=/usr/share/vulkan/icd.d/lvp_icd.json
export XRT_NO_STDIN=1 XRT_COMPOSITOR_FORCE_XCB=1 XRT_COMPOSITOR_SCALE_PERCENTAGE=25
mkdir -p /run/xr/monado
echo '{"active": "remote", "remote": {"version": 0, "port": 4242, "view_count": 2}}' >/run/xr/monado/config_v0.json

# Wide enough for the compositor's window and the viewer's side by side. Xvfb writes to the pipe once it is ready.
mkfifo /run/xr/screen
Xvfb $DISPLAY -screen 0 1920x540x24 -displayfd 3 -nolock -nolisten tcp -noreset 3>/run/xr/screen 2>/run/xr/xvfb.log &
read -r </run/xr/screen || { cat /run/xr/xvfb.log >&2; exit 3; }

status=0
"$@" || status=$? # not exec: process 1 must stay to reap orphans
exit $status
