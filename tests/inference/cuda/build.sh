#!/usr/bin/env bash
# build.sh SITE_PACKAGES OUTPUT_DIRECTORY: builds stubs of NVIDIA's libraries, for the ONNX Runtime in SITE_PACKAGES.
set -euo pipefail
source_directory=$(dirname "$(realpath "$0")")
provider=$1/onnxruntime/capi/libonnxruntime_providers_cuda.so
cd "$2"
g++ -w -fPIC -c "$source_directory/stubs.cc" -I"$1/nvidia/cu13/include"
nm stubs.o | awk '$2 == "T" {print $3}' | sort >implemented

# Every other function that the provider links or looks up by name only logs itself and succeeds.
{
    nm -D --undefined-only "$provider" | awk '{print $2}' | grep -E '^_*cu' | cut -d@ -f1
    strings "$provider" | grep -E '^cudnn[A-Z][A-Za-z_0-9]+$'
    printf '%s\n' cuStreamSynchronize cuStreamDestroy_v2 cuEventDestroy_v2 cuEventRecord cuEventQuery \
        cuGraphicsUnregisterResource cuDevicePrimaryCtxRelease_v2 cuCtxSetCurrent
} | sort -u | comm -23 - implemented | {
    echo 'int log_call(const char *, ...);'
    while read -r name; do
        case $name in
        __cuda* | cudnnCreate* | cudnnDerive* | cudnnDestroy?* | cudnnSet* | cublasSet* | cuCtx*) echo "int $name() { return 0; }" ;;
        cudnnAddTensor | cudnnBatchN* | cudnnReduceT* | cublas*geam) echo "int $name() { return log_call(\"launch $name\"); }" ;;
        *) echo "int $name() { return log_call(\"$name\"); }" ;;
        esac
    done
} >generated.c
gcc -w -fPIC -c generated.c
g++ -shared -Wl,-Bsymbolic -Wl,-soname,libstubs.so stubs.o generated.o -o libstubs.so
for library in libcudart.so.13 libcublas.so.13 libcublasLt.so.13 libcurand.so.10 libcuda.so.1 libcudnn.so.9; do
    echo "$library { global: stub; };" >version.map
    echo 'int stub;' | gcc -shared -fPIC -xc - -o $library -Wl,-soname,$library -Wl,--version-script=version.map \
        -Wl,--no-as-needed -L. -lstubs -Wl,-rpath,"$PWD"
done
