#!/bin/bash
# Builds the Windows test environment: Wine 10 beside Monado, Windows' CPython, the project's Windows wheels and an
# OpenXR bridge. Needs root, apt and micromamba. Completed steps are skipped. WINE_BED is the output directory.
set -euo pipefail
script_directory=$(dirname "$(realpath "$0")")
drive=${WINE_BED:?}/prefix/drive_c
python_version=3.12

# Wine and Monado must share a process, so they share a root file system. The last four packages build the bridge.
XR_ROOT=$WINE_BED/debian bash "$script_directory/../monado/setup.sh" wine wine64 fonts-dejavu-core \
    libxrender1 libxfixes3 libxcomposite1 libxxf86vm1 wine64-tools libwine-dev g++ libopenxr-dev
[ -e "$WINE_BED/prefix/user.reg" ] || bash "$script_directory/start.sh" true
if compgen -G "$WINE_BED/removed-dlls/*" >/dev/null; then mv "$WINE_BED"/removed-dlls/* "$drive/windows/system32/"; fi

install_windows_package() { micromamba create -y -q --platform win-64 -r "$WINE_BED/mamba" -c conda-forge -p "$@"; }
if [ ! -e "$drive/Python/monado-service.exe" ]; then
    rm -rf "$drive/Python" "$WINE_BED/old-runtime"
    install_windows_package "$WINE_BED/old-runtime" --no-deps vc14_runtime=14.29
    install_windows_package "$drive/Python" "python=$python_version"
    # Only an activated conda environment finds these; python.org's layout keeps them in DLLs.
    cp "$drive"/Python/Library/bin/{ffi,libbz2,libcrypto,libssl,liblzma,libexpat,sqlite3,zlib}*.dll "$drive/Python/DLLs/"
    # And the system, not python.org's Python, holds the C runtime and the Visual C++ redistributable.
    mv "$drive"/Python/{ucrtbase,msvcp140*}.dll "$drive/windows/system32/"
    rm -r "$drive"/Python/{api-ms-*.dll,Library/bin}
    cp "$drive/Python/python.exe" "$drive/Python/monado-service.exe" # see testbed.py
fi

# pip evaluates markers for the host. So Windows-only requirements are listed here, and torch, which would
# pull in Linux's CUDA, is downloaded without its dependencies, which are listed too.
"$PYTHON" - "$script_directory/../../pyproject.toml" >"$WINE_BED/requirements.txt" <<'PYTHON'
import sys, tomllib
from pathlib import Path

toml = tomllib.loads(Path(sys.argv[1]).read_text())
groups = [toml["build-system"]["requires"], toml["project"]["dependencies"]]
groups += toml["project"]["optional-dependencies"].values()
requirements = [line for group in groups for line in group if not line.startswith("stylevr") and "linux" not in line]
print(*requirements, sep="\n")
print(*"colorama tzdata filelock fsspec jinja2 networkx sympy typing-extensions".split(), sep="\n")
PYTHON
if ! cmp -s "$WINE_BED/requirements.txt" "$drive/wheels/requirements.txt"; then
    download=("$PYTHON" -m pip download -qq -d "$drive/wheels" --platform win_amd64 --python-version "$python_version")
    "${download[@]}" --only-binary :all: -r <(grep -v '^torch' "$WINE_BED/requirements.txt")
    "${download[@]}" --only-binary :all: --no-deps -r <(grep '^torch' "$WINE_BED/requirements.txt")
    cp "$WINE_BED/requirements.txt" "$drive/wheels/"
fi

bridge="$drive/Program Files/Bridge"
if ! cmp -s "$script_directory/bridge.c" "$bridge/bridge.c"; then
    mkdir -p "$bridge"
    echo '@ stdcall xrNegotiateLoaderRuntimeInterface(ptr ptr) negotiate' >"$WINE_BED/bridge.spec"
    bash "$script_directory/start.sh" winegcc -shared -O2 -Wall -o "$WINE_BED/bridge.dll.so" \
        "$script_directory/bridge.c" "$WINE_BED/bridge.spec" -lopengl32 -ldl
    mv "$WINE_BED/bridge.dll.so" "$bridge/bridge.dll"
    echo '{"file_format_version": "1.0.0", "runtime": {"name": "Monado", "library_path": ".\\bridge.dll"}}' \
        >"$bridge/bridge.json"
    bash "$script_directory/start.sh" wine reg add 'HKLM\SOFTWARE\Khronos\OpenXR\1' /v ActiveRuntime /f \
        /d 'C:\Program Files\Bridge\bridge.json'
    cp "$script_directory/bridge.c" "$bridge/"
fi
