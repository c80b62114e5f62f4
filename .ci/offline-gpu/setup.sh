# Source this as root in the project's root on the GPU machine, after unpacking the bundle into /tmp.
bundle=/tmp/bundle
for package in "$bundle"/gl/*.deb; do dpkg -x "$package" /; done
ldconfig
for name in models scenes shaders; do ln -sfn "../$name" "viewer/$name"; done
# ONNX Runtime looks for NVIDIA's wheels beside itself.
ln -sfn "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia" $bundle/site/nvidia
mkdir -p $bundle/bin ~/.cache/stylevr
cp -r $bundle/cache/. ~/.cache/stylevr/
python3 - <<'PY'
import pathlib, tomllib
for command, entry_point in tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["scripts"].items():
    module, function = entry_point.split(":")
    script = pathlib.Path("/tmp/bundle/bin", command)
    script.write_text(f"#!/usr/bin/env python3\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n")
    script.chmod(0o755)
PY
export PYTHONPATH=$PWD:$bundle/site PATH=$bundle/bin:$PATH PYTHONUNBUFFERED=1
[ ! -d $bundle/data ] || export STYLEVR_TEST_DATA=$bundle/data
export VK_DRIVER_FILES=/usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json
export __EGL_VENDOR_LIBRARY_FILENAMES=/usr/local/nvidia/share/glvnd/egl_vendor.d/10_nvidia.json
