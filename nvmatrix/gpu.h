// The few CUDA calls that host code needs, free of CUDA's headers. cuda/ implements them; no_cuda/ stands in
// when there is no toolkit. Handles release what they own. Not part of the public interface.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "nvmatrix/device.h"

namespace nvmatrix {
class Context;
enum class Urgency : std::uint8_t;
struct GemmProblem;
}  // namespace nvmatrix

namespace nvmatrix::gpu {

using Handle = std::shared_ptr<void>;

CudaStatus query_status();
GpuInfo query_info(Device device);
Index free_bytes(Device device);

Handle allocate(Device device, Index bytes);

struct Rows {
  void* data;
  Index pitch;  // bytes from one row to the next
};
void copy_rows(Context& context, Rows from, Rows to, Index rows, Index row_bytes);

Handle make_stream(Device device, Urgency urgency);
void synchronize(Context& context);

Handle make_event(Device device);
void record_event(Context& context, const Handle& event);
void wait_for_event(Context& context, const Handle& event);

/// Records what `enqueue` sends to the context's stream, and to streams that wait for it, without running it.
Handle capture_graph(Context& context, const std::function<void()>& enqueue);
void launch_graph(Context& context, const Handle& graph);

std::optional<std::uint64_t> create_texture(Device device, const void* data, Index bytes, int words);
void destroy_texture(Device device, std::uint64_t handle) noexcept;

/// cuBLAS is loaded on first use: the file that CONVNET_CUBLAS names, else from a suggested folder, else the system's.
void suggest_cublas(const std::filesystem::path& folder);
std::string cublas_file();

Handle make_blas(Context& context);
void gemm(Context& context, const GemmProblem& problem);

}  // namespace nvmatrix::gpu
