#!/usr/bin/env bash
# build.sh OUTPUT_DIRECTORY: packs what an offline Hopper machine with Python 3.12 and CUDA torch lacks, in 36 MB parts.
# Run it in a clone with .venv installed. It includes STYLEVR_TEST_DATA's scenes, nets and paintings, if that is set.
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
output_directory=$1
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
bundle=$work_directory/bundle
mkdir -p "$bundle"/{site,gl,cache}

read -ra platforms <<<"$(printf -- '--platform manylinux%s_x86_64 ' 1 2014 _2_{17,24,26,27,28,31,34,35})"
mapfile -t packages < <(.venv/bin/pip freeze |
    grep -iE '^(av=|chardet|DracoPy|glfw|meshopt|onnxruntime|opengl_basisu|pillow|platformdirs|pyopen|pyrr|tomli_w|trimesh|truststore|python-xlib|zstandard)')
.venv/bin/pip download -q --no-deps --only-binary=:all: --python-version 3.12 "${platforms[@]}" -d "$work_directory/wheels" "${packages[@]}"
for wheel in "$work_directory"/wheels/*.whl; do unzip -qo "$wheel" -d "$bundle/site"; done
find "$bundle/site/xr" -type f -size +500k \( -name '*.dll' -o -name '*.so' \) ! -path '*/library/linux_x86_64/*' ! -name '*_python.so' -delete
rm -rf "$bundle"/site/dracopy-*.data "$bundle"/site/onnxruntime/capi/libonnxruntime.so.*
python3 "$script_directory/strip_cuda_architectures.py" "$bundle/site/onnxruntime/capi/libonnxruntime_providers_cuda.so"
cp -r .venv/lib/python*/site-packages/stylevr-*.dist-info "$bundle/site/"
(cd "$bundle/gl" && apt-get download -qq libvulkan1 libegl1 libglvnd0 libopengl0 libgl1 libglx0 libgles2)

if [ -n "${STYLEVR_TEST_DATA:-}" ]; then
    mkdir -p "$bundle"/data/{paintings,photos}
    cp -r --no-preserve=mode "$STYLEVR_TEST_DATA"/{scenes,worlds,nets} "$bundle/data/"
    cp "$STYLEVR_TEST_DATA"/paintings/*.jpg "$bundle/data/paintings/"
    cp "$STYLEVR_TEST_DATA"/photos/*0.jpg "$bundle/data/photos/"
fi
cp "${XDG_CACHE_HOME:-$HOME/.cache}"/stylevr/vgg16.*-14.safetensors "$bundle/cache/" ||
    echo "VGG-16 is not in the cache, so training will not run there. Learn one picture first." >&2

tar c -C "$work_directory" bundle | gzip -4 | split -b 36m -d - "$work_directory/part-"
for part in "$work_directory"/part-*; do install -D -m 644 "$part" "$output_directory/${part##*/}/${part##*/}"; done
du -sh "$output_directory"/*
