// Stubs of the CUDA runtime, driver and cuDNN that report a GTX 1660 Ti, and log each call to STUB_LOG.
// Device memory is host memory, and kernels do nothing. The call that STUB_CRASH_IN names kills the process.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#define RETURN_SUCCESS return cudaSuccess
#define RETURN_VALUE(out, value) return *out = (__typeof__(*out))(value), cudaSuccess

static void *const STREAM = (void *)0x77;
static const size_t MEMORY_BYTES = 6ul << 30, BUFFER_BYTES = 64 << 20;
static bool is_capturing;
static thread_local struct { dim3 grid, block; size_t shared; void *stream; } launch_config;

static std::map<const void *, const char *> &get_kernel_names() {
    static auto *names = new std::map<const void *, const char *>;  // filled before static initialisers run
    return *names;
}

extern "C" {
cudaError_t log_call(const char *format, ...) {
    static FILE *file = fopen(getenv("STUB_LOG") ?: "/dev/null", "a");
    char line[200];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(file, "%s %s\n", gettid() == getpid() ? "render" : "worker", line);
    fflush(file);
    if (!strcmp(line, getenv("STUB_CRASH_IN") ?: "")) raise(SIGKILL);
    RETURN_SUCCESS;
}

// The runtime
void **__cudaRegisterFatBinary(void *) { static void *handle; return &handle; }
void __cudaRegisterFunction(void **, const char *kernel, char *, const char *name) { get_kernel_names()[kernel] = name; }
int __cudaGetKernel(const void **kernel, const void *host) { RETURN_VALUE(kernel, host); }
int __cudaLaunchKernel(const void *kernel, dim3, dim3, void **, size_t, void *) {
    return log_call("launch %s", get_kernel_names().count(kernel) ? get_kernel_names()[kernel] : "?");
}
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **, size_t, cudaStream_t) {
    return (cudaError_t)__cudaLaunchKernel(kernel, grid, block, 0, 0, 0);
}
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    launch_config = {grid, block, shared, stream};
    RETURN_SUCCESS;
}
int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = launch_config.grid, *block = launch_config.block, *shared = launch_config.shared, *stream = launch_config.stream;
    RETURN_SUCCESS;
}
cudaError_t cudaGetLastError() { RETURN_SUCCESS; }
cudaError_t cudaPeekAtLastError() { RETURN_SUCCESS; }
cudaError_t cudaSetDevice(int) { RETURN_SUCCESS; }
const char *cudaGetErrorString(cudaError_t) { return "stub"; }
const char *cudaGetErrorName(cudaError_t) { return "stub"; }
cudaError_t cudaGetDevice(int *device) { RETURN_VALUE(device, 0); }
cudaError_t cudaGetDeviceCount(int *count) { RETURN_VALUE(count, 1); }
cudaError_t cudaDriverGetVersion(int *version) { RETURN_VALUE(version, 13000); }
cudaError_t cudaRuntimeGetVersion(int *version) { RETURN_VALUE(version, 13000); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    memset(properties, 0, sizeof *properties);
    properties->major = 7, properties->minor = 5, properties->warpSize = 32, properties->multiProcessorCount = 24;
    properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
    properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = 1024, properties->maxThreadsDim[2] = 64;
    properties->maxGridSize[0] = INT32_MAX, properties->maxGridSize[1] = properties->maxGridSize[2] = 65535;
    properties->sharedMemPerBlock = 49152, properties->totalGlobalMem = MEMORY_BYTES;
    RETURN_SUCCESS;
}
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: RETURN_VALUE(value, 7);
    case cudaDevAttrComputeCapabilityMinor: RETURN_VALUE(value, 5);
    case cudaDevAttrMultiProcessorCount: RETURN_VALUE(value, 24);
    default: RETURN_VALUE(value, 1024);
    }
}
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { *free = MEMORY_BYTES; RETURN_VALUE(total, MEMORY_BYTES); }
cudaError_t cudaMalloc(void **memory, size_t size) {
    *memory = (void *)(((size_t)calloc(1, size + 512) + 255) & ~255ul);
    return log_call("cudaMalloc %zu", size);
}
cudaError_t cudaMallocHost(void **memory, size_t size) { return cudaMalloc(memory, size); }
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned) { return cudaMalloc(memory, size); }
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind) {
    memmove(to, from, size);
    return log_call("cudaMemcpy %zu", size);
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t) {
    return cudaMemcpy(to, from, size, kind);
}
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
    is_capturing = true;
    return log_call("cudaStreamBeginCapture");
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *graph) {
    is_capturing = false, *graph = (cudaGraph_t)1;
    return log_call("cudaStreamEndCapture");
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *status) { RETURN_VALUE(status, is_capturing); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *graph, cudaGraph_t, unsigned long long) { RETURN_VALUE(graph, 1); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) { return log_call("cudaGraphLaunch on %p", stream); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) { RETURN_VALUE(stream, 0x99); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { *event = (cudaEvent_t)1; return log_call("cudaEventCreate"); }

// cuBLAS and cuDNN
int cublasCreate_v2(void **handle) { RETURN_VALUE(handle, 1); }
int cublasLtCreate(void **handle) { RETURN_VALUE(handle, 1); }
size_t cudnnGetVersion() { return 92900; }
const char *cudnnGetErrorString(int) { return "stub"; }
void cudnnGetLastErrorString(char *message, size_t) { *message = 0; }
int cudnnCreate(void **handle) { *handle = (void *)1; return log_call("cudnnCreate"); }
int cudnnGetStream(void *, void **stream) { RETURN_VALUE(stream, STREAM); }
int cudnnCreateTensorDescriptor(void **descriptor) { RETURN_VALUE(descriptor, 1); }
int cudnnBackendCreateDescriptor(int, void **descriptor) { RETURN_VALUE(descriptor, 1); }
int cudnnBackendDestroyDescriptor(void *) { RETURN_SUCCESS; }
int cudnnBackendSetAttribute() { RETURN_SUCCESS; }
int cudnnBackendFinalize(void *) { RETURN_SUCCESS; }
// Reports one engine for every convolution, and 0 for every integer attribute.
int cudnnBackendGetAttribute(void *, int name, int type, int64_t capacity, int64_t *count, void *values) {
    enum { ENGINEHEUR_RESULTS = 202, ENGINECFG_ENGINE = 300, TYPE_INT64 = 3, TYPE_INT32 = 23 };
    bool is_integer = (type == TYPE_INT64 || type == TYPE_INT32) && values && capacity > 0;
    if (is_integer) memset(values, 0, type == TYPE_INT64 ? 8 : 4);
    if (count) *count = is_integer || name == ENGINEHEUR_RESULTS || name == ENGINECFG_ENGINE;
    RETURN_SUCCESS;
}
int cudnnBackendExecute() { return log_call("launch convolution"); }

// The driver
int cuInit(int) { RETURN_SUCCESS; }
int cuDriverGetVersion(int *version) { RETURN_VALUE(version, 13000); }
int cuGLGetDevices_v2(unsigned *count, int *devices, unsigned, int) { *count = 1; RETURN_VALUE(devices, 0); }
int cuDeviceGetName(char *name, int, int) { strcpy(name, "Stub"); RETURN_SUCCESS; }
int cuDeviceGetAttribute(int *value, int attribute, int) { return cudaDeviceGetAttribute(value, (cudaDeviceAttr)attribute, 0); }
int cuDevicePrimaryCtxRetain(void **context, int) { *context = (void *)5; return log_call("cuDevicePrimaryCtxRetain"); }
int cuCtxGetCurrent(void **context) { RETURN_VALUE(context, 5); }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return cudaMemGetInfo(free, total); }
int cuStreamCreate(void **stream, unsigned) { RETURN_VALUE(stream, STREAM); }
int cuEventCreate(void **event, unsigned) { RETURN_VALUE(event, 9); }
int cuGraphicsGLRegisterBuffer(void **resource, unsigned, unsigned) {
    *resource = calloc(1, BUFFER_BYTES);  // not the GL buffer's memory
    return log_call("cuGraphicsGLRegisterBuffer");
}
int cuGraphicsMapResources(unsigned count, void **, void *stream) {
    return log_call("cuGraphicsMapResources %u on %p", count, stream);
}
int cuGraphicsUnmapResources(unsigned count, void **, void *stream) {
    return log_call("cuGraphicsUnmapResources %u on %p", count, stream);
}
int cuGraphicsResourceGetMappedPointer_v2(void **address, size_t *size, void *resource) {
    *size = BUFFER_BYTES;
    RETURN_VALUE(address, resource);
}
int cuGetProcAddress_v2(const char *name, void **function, int, unsigned long long, int *status) {
    static void *self = dlopen("libstubs.so", RTLD_NOW);
    if (status) *status = 0;
    RETURN_VALUE(function, dlsym(self, (std::string(name) + "_v2").c_str()) ?: dlsym(self, name));
}
}
