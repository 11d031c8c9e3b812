// gpu.h on the CUDA runtime: devices, memory, streams, graphs and textures.
#include <cstdlib>
#include <mutex>

#include "nvmatrix/compatibility.h"
#include "nvmatrix/cuda/check.h"
#include "nvmatrix/gpu.h"
#include "nvmatrix/pinned.h"

namespace nvmatrix::gpu {
namespace {

template <class Resource>
Handle own(Device device, Resource* resource, cudaError_t (*release)(Resource*)) {
  return {resource, [device, release](Resource* owned) {
            const CurrentGpu current(device, std::nothrow);
            if (release(owned) != cudaSuccess) clear_last_error();
          }};
}

cudaError_t free_memory(void* data) {
  const std::scoped_lock lock(capture_mutex());
  return cudaFree(data);
}

cudaError_t free_pinned(void* data) {
  const std::scoped_lock lock(capture_mutex());
  return cudaFreeHost(data);
}

cudaChannelFormatDesc texel_format(int words = 4) {
  const auto bits = [&](int word) { return word < words ? 32 : 0; };
  return {bits(0), bits(1), bits(2), bits(3), cudaChannelFormatKindUnsigned};
}

}  // namespace

CudaStatus query_status() {
  // Streams share this many hardware queues, by default 8. A step's graph fills those, so that a stream which decodes
  // images would wait for all the steps that are queued. CUDA reads it as it starts.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  CudaStatus status;
  status.runtime_version = CUDART_VERSION;
  status.architectures = parse_architectures(NVMATRIX_ARCHITECTURES);
  for (const Architecture& known : parse_architectures(NVMATRIX_COMPILABLE))
    status.compilable.push_back(known.capability);
  static_cast<void>(cudaDriverGetVersion(&status.driver_version));
  const cudaError_t result = cudaGetDeviceCount(&status.gpus);
  if (result == cudaSuccess && status.gpus > 0) return status;
  clear_last_error();
  status.gpus = 0;
  status.problem = no_gpu_reason(status.driver_version, CUDART_VERSION, cudaGetErrorString(result));
  return status;
}

GpuInfo query_info(Device device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index()), "reading the GPU's properties");
  const cudaChannelFormatDesc format = texel_format();
  std::size_t max_texels = 0;
  check(cudaDeviceGetTexture1DLinearMaxWidth(&max_texels, &format, device.index()), "reading the texture limit");
  return {.name = static_cast<const char*>(properties.name),
          .capability = properties.major * 10 + properties.minor,
          .multiprocessors = properties.multiProcessorCount,
          .memory_bytes = static_cast<Index>(properties.totalGlobalMem),
          .shared_bytes = static_cast<Index>(properties.sharedMemPerBlockOptin),
          .max_texels = static_cast<Index>(max_texels),
          .texture_alignment = static_cast<Index>(properties.textureAlignment)};
}

Index free_bytes(Device device) {
  const CurrentGpu current(device);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return static_cast<Index>(free);
}

Handle allocate(Device device, Index bytes) {
  const CurrentGpu current(device);
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    clear_last_error();
    throw OutOfMemoryError(device, " is out of memory: ", bytes, " bytes needed, ", free_bytes(device), " free");
  }
  check(status, "allocating memory");
  return own(device, data, free_memory);
}

Handle allocate_pinned(Device device, Index bytes) {
  const CurrentGpu current(device);
  void* data = nullptr;
  const cudaError_t status = cudaMallocHost(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    clear_last_error();
    throw OutOfMemoryError("the CPU is out of memory: ", bytes, " bytes cannot be pinned");
  }
  check(status, "allocating pinned memory");
  return own(device, data, free_pinned);
}

void copy_rows(Context& context, Rows from, Rows to, Index rows, Index row_bytes) {
  const CurrentGpu current(context.device());
  cudaStream_t stream = stream_of(context);
  if (rows == 1 || (from.pitch == row_bytes && to.pitch == row_bytes)) {
    check(cudaMemcpyAsync(to.data, from.data, rows * row_bytes, cudaMemcpyDefault, stream), "copying");
  } else {
    check(cudaMemcpy2DAsync(to.data, to.pitch, from.data, from.pitch, row_bytes, rows, cudaMemcpyDefault, stream),
          "copying rows");
  }
}

Handle make_stream(Device device, Urgency urgency) {
  const CurrentGpu current(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgency == Urgency::kUrgent ? -1 : 0),
        "creating a stream");
  return own(device, stream, cudaStreamDestroy);
}

void synchronize(Context& context) {
  const CurrentGpu current(context.device());
  check(cudaStreamSynchronize(stream_of(context)), "running kernels");
}

Handle make_event(Device device) {
  const CurrentGpu current(device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return own(device, event, cudaEventDestroy);
}

void record_event(Context& context, const Handle& event) {
  const CurrentGpu current(context.device());
  check(cudaEventRecord(static_cast<cudaEvent_t>(event.get()), stream_of(context)), "recording an event");
}

void wait_for_event(Context& context, const Handle& event) {
  const CurrentGpu current(context.device());
  check(cudaStreamWaitEvent(stream_of(context), static_cast<cudaEvent_t>(event.get())), "waiting for an event");
}

Handle capture_graph(Context& context, const std::function<void()>& enqueue) {
  const std::scoped_lock lock(capture_mutex());
  const CurrentGpu current(context.device());
  cudaStream_t stream = stream_of(context);
  // Relaxed, because an operation may grow its context's scratch memory while it is recorded.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "starting a capture");
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) static_cast<void>(cudaGraphDestroy(graph));
    clear_last_error();
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "ending a capture");
  const Handle description = own(context.device(), graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph, cudaGraphInstantiateFlagUseNodePriority),
        "instantiating a graph");
  return own(context.device(), executable, cudaGraphExecDestroy);
}

void launch_graph(Context& context, const Handle& graph) {
  const CurrentGpu current(context.device());
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), stream_of(context)), "launching a graph");
}

std::optional<std::uint64_t> create_texture(Device device, const void* data, Index bytes, int words) {
  const CurrentGpu current(device);
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {const_cast<void*>(data), texel_format(words), static_cast<std::size_t>(bytes)};
  const cudaTextureDesc sampling{};
  cudaTextureObject_t handle = 0;
  if (cudaCreateTextureObject(&handle, &resource, &sampling, nullptr) == cudaSuccess) return handle;
  clear_last_error();
  return std::nullopt;
}

void destroy_texture(Device device, std::uint64_t handle) noexcept {
  const std::scoped_lock lock(capture_mutex());
  const CurrentGpu current(device, std::nothrow);
  // Unlike cudaFree, this call does not wait for kernels that still read the object.
  static_cast<void>(cudaDeviceSynchronize());
  static_cast<void>(cudaDestroyTextureObject(handle));
  clear_last_error();
}

}  // namespace nvmatrix::gpu
