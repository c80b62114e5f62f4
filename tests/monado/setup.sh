#!/bin/bash
# setup.sh [PACKAGE...]: builds the Debian 13 root file system (690 MB) in which the tests run Monado, Mesa and Xvfb.
# XR_ROOT overrides its path. Does nothing if it exists. Without root or apt it prints a message, and the tests skip
# (in CI they fail).
set -euo pipefail
tree=${XR_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/xr-testbed/trixie}
[ -e "$tree/.ready" ] && exit 0
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Monado is not set up: that needs root on a system with apt." >&2
    exit 0
fi

if ! command -v mmdebstrap >/dev/null || ! command -v mount >/dev/null; then
    apt-get update -qq || true # one unrelated source may be down; the install decides
    apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends mount mmdebstrap debian-archive-keyring
fi

runtime="monado-service libopenxr1-monado"
graphics="mesa-vulkan-drivers libgl1-mesa-dri libglx-mesa0 libegl-mesa0 libgl1 libegl1 libopengl0"
screen="xvfb libxcursor1 libxi6 libxinerama1 libxrandr2"
support="iproute2 python3" # python3 for the libraries that the host's own Python links to
# The Debian mirror that apt already uses, if there is one.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)

# Built in a temporary directory and then renamed, so that an interrupted build is never used.
mkdir -p "$(dirname "$tree")"
build_directory=$(mktemp -d "$tree.XXXXXX")
chmod 755 "$build_directory"
mmdebstrap --variant=essential --include="$runtime $graphics $screen $support $*" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    trixie "$build_directory" ${mirror:+"$mirror"}
touch "$build_directory/.ready"
mv -T "$build_directory" "$tree"
