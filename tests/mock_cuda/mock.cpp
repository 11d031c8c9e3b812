// The linker sends each call of the runtime that has a MOCK here. cuBLAS and NCCL are looked up in the program itself.
#include "tests/mock_cuda/mock.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

namespace mock {
namespace {

constexpr int kNcclInvalidArgument = 4;
constexpr int kNcclInProgress = 7;

std::mutex mutex;
std::map<int, std::set<std::string>> calls;
int gpus[2];  // NOLINT(*-avoid-c-arrays): their addresses are the contexts

cudaError_t record(const char* function) {
  const std::scoped_lock lock(mutex);
  calls[current_gpu()].insert(function);
  return cudaSuccess;
}

template <class Handle>
cudaError_t make(Handle* handle, const char* function) {
  *handle = reinterpret_cast<Handle>(&calls);
  return record(function);
}

cudaError_t allocate(void** data, std::size_t bytes, const char* function) {
  constexpr std::size_t kAlignment = 1024;
  *data = std::memset(std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment), 0, bytes);
  return record(function);
}

CUresult get_context(CUcontext* context) {
  *context = current_gpu() == kNoGpu ? nullptr : reinterpret_cast<CUcontext>(&gpus[current_gpu()]);
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  current_gpu() = context == nullptr ? kNoGpu : static_cast<int>(reinterpret_cast<int*>(context) - &gpus[0]);
  return CUDA_SUCCESS;
}

int other_driver_call() { return record("a function of the driver"); }

}  // namespace

int& current_gpu() {
  thread_local int gpu = kNoGpu;
  return gpu;
}

int& last_shared_bytes() {
  thread_local int bytes = 0;
  return bytes;
}

Nccl& nccl() {
  static Nccl state;
  return state;
}

std::map<int, std::set<std::string>> take_calls() {
  const std::scoped_lock lock(mutex);
  return std::exchange(calls, {});
}

// In two steps, since the header renames some functions.
#define WRAPPER(function) extern "C" cudaError_t __wrap_##function
#define MOCK(function) WRAPPER(function)
#define MOCK_CALL(function) \
  WRAPPER(function)() { return record(#function); }
#define LIBRARY_CALL(function) \
  extern "C" int function() { return record(#function); }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)

// These need no current GPU.
MOCK(cudaGetLastError)() { return cudaSuccess; }
MOCK(cudaDriverGetVersion)(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
MOCK(cudaGetDeviceCount)(int* count) { return *count = 2, cudaSuccess; }
MOCK(cudaSetDevice)(int index) { return current_gpu() = index, cudaSuccess; }
MOCK(cudaDeviceGetTexture1DLinearMaxWidth)(std::size_t* texels) { return *texels = 1 << 28, cudaSuccess; }
MOCK(cudaGetDeviceProperties)(cudaDeviceProp* properties, int index) {
  properties->major = 9;
  properties->multiProcessorCount = 132;
  properties->totalGlobalMem = std::size_t{1} << 32;
  properties->sharedMemPerBlockOptin = index == 0 ? kLeastSharedBytes : 227 << 10;
  properties->textureAlignment = 512;
  return cudaSuccess;
}
MOCK(cudaGetDriverEntryPointByVersion)(const char* name, void** function) {
  const std::string_view wanted = name;
  *function = wanted == "cuCtxGetCurrent"   ? reinterpret_cast<void*>(get_context)
              : wanted == "cuCtxSetCurrent" ? reinterpret_cast<void*>(set_context)
                                            : reinterpret_cast<void*>(other_driver_call);
  return cudaSuccess;
}

MOCK(cudaMemGetInfo)(std::size_t* free) { return *free = std::size_t{1} << 32, record("cudaMemGetInfo"); }
MOCK(cudaMalloc)(void** data, std::size_t bytes) { return allocate(data, bytes, "cudaMalloc"); }
MOCK(cudaMallocHost)(void** data, std::size_t bytes) { return allocate(data, bytes, "cudaMallocHost"); }
MOCK(cudaFree)(void* data) { return std::free(data), record("cudaFree"); }
MOCK(cudaFreeHost)(void* data) { return std::free(data), record("cudaFreeHost"); }
MOCK(cudaMemcpyAsync)(void* to, const void* from, std::size_t bytes) {
  return std::memmove(to, from, bytes), record("cudaMemcpyAsync");
}
MOCK(cudaMemcpy2DAsync)(char* to, std::size_t to_pitch, const char* from, std::size_t from_pitch, std::size_t bytes,
                        std::size_t rows) {
  for (std::size_t row = 0; row < rows; ++row) std::memmove(to + row * to_pitch, from + row * from_pitch, bytes);
  return record("cudaMemcpy2DAsync");
}
MOCK(cudaStreamCreateWithPriority)(cudaStream_t* stream) { return make(stream, "cudaStreamCreateWithPriority"); }
MOCK(cudaEventCreateWithFlags)(cudaEvent_t* event) { return make(event, "cudaEventCreateWithFlags"); }
MOCK(cudaStreamEndCapture)(cudaStream_t, cudaGraph_t* graph) { return make(graph, "cudaStreamEndCapture"); }
MOCK(cudaGraphInstantiateWithFlags)(cudaGraphExec_t* graph) { return make(graph, "cudaGraphInstantiateWithFlags"); }
MOCK(cudaFuncGetAttributes)(cudaFuncAttributes* kernel) {
  return kernel->ptxVersion = 90, record("cudaFuncGetAttributes");
}
MOCK(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)(int* blocks) {
  return *blocks = 1, record("cudaOccupancy");
}
MOCK(cudaLaunchKernelExC)(const cudaLaunchConfig_t* config) {
  return last_shared_bytes() = static_cast<int>(config->dynamicSmemBytes), record("cudaLaunchKernelExC");
}
MOCK_CALL(cudaCreateTextureObject)
MOCK_CALL(cudaDestroyTextureObject)
MOCK_CALL(cudaDeviceSynchronize)
MOCK_CALL(cudaEventDestroy)
MOCK_CALL(cudaEventRecord)
MOCK_CALL(cudaFuncSetAttribute)
MOCK_CALL(cudaGraphDestroy)
MOCK_CALL(cudaGraphExecDestroy)
MOCK_CALL(cudaGraphLaunch)
MOCK_CALL(cudaStreamBeginCapture)
MOCK_CALL(cudaStreamDestroy)
MOCK_CALL(cudaStreamSynchronize)
MOCK_CALL(cudaStreamWaitEvent)

extern "C" int cublasCreate_v2(void** handle) { return make(handle, "cublasCreate_v2"); }
LIBRARY_CALL(cublasDestroy_v2)
LIBRARY_CALL(cublasGemmEx)
LIBRARY_CALL(cublasGetStatusString)
LIBRARY_CALL(cublasSetMathMode)
LIBRARY_CALL(cublasSetStream_v2)
LIBRARY_CALL(cublasSetWorkspace_v2)

extern "C" int ncclCommInitRankConfig(void** communicator) {
  make(communicator, "ncclCommInitRankConfig");
  return kNcclInProgress;
}
extern "C" int ncclGroupEnd() { return record("ncclGroupEnd"), kNcclInProgress; }
extern "C" int ncclCommGetAsyncError(void* /*communicator*/, int* state) {
  if (nccl().aborts > 0) ++nccl().calls_after_abort;
  if (nccl().busy_polls > 0) --nccl().busy_polls;
  return *state = nccl().is_stuck || nccl().busy_polls > 0 ? kNcclInProgress : 0, 0;
}
// As the real one does, it returns success while it is still at work.
extern "C" int ncclCommSplit() {
  if (nccl().busy_polls.exchange(3) > 0) return kNcclInvalidArgument;
  return record("ncclCommSplit"), 0;
}
extern "C" int ncclCommAbort() { return ++nccl().aborts, 0; }
LIBRARY_CALL(ncclAllReduce)
LIBRARY_CALL(ncclBroadcast)
LIBRARY_CALL(ncclGetErrorString)
LIBRARY_CALL(ncclGetLastError)
LIBRARY_CALL(ncclGetUniqueId)
LIBRARY_CALL(ncclGroupStart)
LIBRARY_CALL(ncclRecv)
LIBRARY_CALL(ncclSend)

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)

}  // namespace mock
