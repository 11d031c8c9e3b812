// gpu.h for a build without CUDA: there are no GPUs, and anything that needs one says why.
#include "nvmatrix/gpu.h"
#include "nvmatrix/guest.h"
#include "nvmatrix/pinned.h"

namespace nvmatrix::gpu {
namespace {

constexpr const char* kProblem = "this build has no CUDA support; install again with nvcc on the PATH";

[[noreturn]] void refuse() { throw DeviceError(kProblem); }

}  // namespace

CudaStatus query_status() {
  CudaStatus status;
  status.problem = kProblem;
  return status;
}

GpuInfo query_info(Device) { refuse(); }
Index free_bytes(Device) { refuse(); }
Handle allocate(Device, Index) { refuse(); }
Handle allocate_pinned(Device, Index) { refuse(); }
void copy_rows(Context&, Rows, Rows, Index, Index) { refuse(); }
Handle make_stream(Device, Urgency) { refuse(); }
void synchronize(Context&) { refuse(); }
Handle make_event(Device) { refuse(); }
void record_event(Context&, const Handle&) { refuse(); }
void wait_for_event(Context&, const Handle&) { refuse(); }
Handle capture_graph(Context&, const std::function<void()>&) { refuse(); }
void launch_graph(Context&, const Handle&) { refuse(); }
std::optional<std::uint64_t> create_texture(Device, const void*, Index, int) { return std::nullopt; }
void destroy_texture(Device, std::uint64_t) noexcept {}
void suggest_cublas(const std::filesystem::path&) {}
std::string cublas_file() { refuse(); }
Handle make_blas(Context&) { refuse(); }
void gemm(Context&, const GemmProblem&) { refuse(); }

void order_streams(Device, void*, void*) {}
std::uint64_t allocation_id(Device, const void*) { return 0; }

}  // namespace nvmatrix::gpu
