#include "nvmatrix/device.h"

#include <charconv>
#include <map>
#include <mutex>

#include "nvmatrix/compatibility.h"
#include "nvmatrix/cpu/free_memory.h"
#include "nvmatrix/gpu.h"

namespace nvmatrix {
namespace {

void require_present(Device device) {
  const CudaStatus& status = cuda_status();
  if (!device.is_gpu()) throw DeviceError("expected a GPU, found the CPU");
  if (status.gpus == 0) throw DeviceError("cannot use ", device, ": ", status.problem);
  if (device.index() >= status.gpus) {
    throw DeviceError("cannot use ", device, ": the last GPU of this machine is cuda:", status.gpus - 1);
  }
}

}  // namespace

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu();
  if (text == "auto") return auto_device().device;
  constexpr std::string_view kPrefix = "cuda:";
  int index = text == "cuda" ? 0 : -1;
  if (text.starts_with(kPrefix)) {
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kPrefix.size(), end, index).ptr != end) index = -1;
  }
  if (index < 0) throw DeviceError("unknown device '", text, "'; use auto, cpu, cuda or cuda:N");
  require_usable(gpu(index));
  return gpu(index);
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_gpu() ? out << "cuda:" << device.index() : out << "cpu";
}

const CudaStatus& cuda_status() {
  static const CudaStatus status = gpu::query_status();
  return status;
}

const GpuInfo& gpu_info(Device device) {
  static std::mutex mutex;
  static std::map<int, GpuInfo> known;
  require_present(device);
  const std::scoped_lock lock(mutex);
  if (!known.contains(device.index())) known[device.index()] = gpu::query_info(device);
  return known[device.index()];
}

DeviceChoice auto_device() { return choose_device(cuda_status(), gpu_info); }

void require_usable(Device device) {
  if (!device.is_gpu()) return;
  const std::string obstacle = gpu_obstacle(cuda_status(), device, gpu_info(device));
  if (!obstacle.empty()) throw DeviceError(obstacle);
}

Index free_memory_bytes(Device device) {
  if (!device.is_gpu()) return cpu::free_bytes();
  require_present(device);
  return gpu::free_bytes(device);
}

}  // namespace nvmatrix
