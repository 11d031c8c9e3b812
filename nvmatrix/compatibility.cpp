#include "nvmatrix/compatibility.h"

#include <algorithm>
#include <sstream>

namespace nvmatrix {
namespace {

constexpr int kOldestCapability = 50;  // and the oldest that CUDA 12 compiles for

std::string version_text(int version) { return concat(version / 1000, '.', version % 1000 / 10); }

// Machine code runs on the later minor versions of its family, and PTX on everything later.
bool runs_on(Architecture code, int capability) {
  return code.capability <= capability && (code.is_ptx || code.capability / 10 == capability / 10);
}

std::string rebuild_command(const std::vector<Architecture>& architectures) {
  return concat("run this in the source folder: CONVNET_ARCHITECTURES=", architectures_text(architectures),
                " pip install --force-reinstall --no-deps .");
}

}  // namespace

std::vector<Architecture> parse_architectures(std::string_view text) {
  std::vector<Architecture> architectures;
  std::istringstream items{std::string(text)};
  for (std::string item; std::getline(items, item, ',');)
    architectures.push_back({std::stoi(item), item.ends_with("-ptx")});
  return architectures;
}

std::string architectures_text(const std::vector<Architecture>& architectures) {
  std::string text;
  for (const Architecture& code : architectures)
    text += concat(text.empty() ? "" : ",", code.capability, code.is_ptx ? "-ptx" : "");
  return text;
}

std::string capability_text(int capability) { return concat(capability / 10, '.', capability % 10); }

bool has_code_for(const CudaStatus& build, int capability, int least) {
  return std::ranges::any_of(build.architectures,
                             [&](Architecture code) { return code.capability >= least && runs_on(code, capability); });
}

std::string rebuild_advice(const CudaStatus& build, int capability) {
  if (capability < kOldestCapability)
    return concat("No build runs below capability ", capability_text(kOldestCapability), "; use the device cpu");
  const auto later = std::ranges::upper_bound(build.compilable, capability);
  if (later == build.compilable.begin()) {
    return concat("CUDA ", version_text(build.runtime_version),
                  " cannot compile for it. Put the nvcc of CUDA 12 first on the PATH, and ",
                  rebuild_command({{capability}}));
  }
  // A GPU that is newer than the toolkit gets the code of its family, or else PTX.
  const int nearest = *std::prev(later);
  std::vector<Architecture> architectures = build.architectures;
  const Architecture added{nearest, !runs_on({nearest}, capability)};
  if (std::ranges::count(architectures, added) == 0) architectures.push_back(added);
  return "To add it, " + rebuild_command(architectures);
}

std::string gpu_obstacle(const CudaStatus& build, Device device, const GpuInfo& gpu) {
  if (has_code_for(build, gpu.capability)) return "";
  return concat(device, " (", gpu.name, ") has capability ", capability_text(gpu.capability),
                ", and this build has code only for ", architectures_text(build.architectures), ". ",
                rebuild_advice(build, gpu.capability));
}

std::string no_gpu_reason(int driver_version, int runtime_version, std::string_view cuda_says) {
  if (driver_version == 0) return "no NVIDIA driver is installed; in a container, pass the GPU in with --gpus";
  // Within a major version, an older driver runs what a newer toolkit compiled.
  if (driver_version / 1000 < runtime_version / 1000) {
    return concat("the NVIDIA driver supports CUDA ", version_text(driver_version), ", and this build needs ",
                  runtime_version / 1000, ".0; update the driver",
                  driver_version / 1000 < 12 ? "" : concat(", or build again with CUDA ", driver_version / 1000));
  }
  return concat("the driver shows no GPU (", cuda_says, "); check nvidia-smi and CUDA_VISIBLE_DEVICES");
}

DeviceChoice choose_device(const CudaStatus& build, const std::function<GpuInfo(Device)>& describe) {
  std::string reasons = build.problem;
  for (int index = 0; index < build.gpus; ++index) {
    const Device device = Device::gpu(index);
    std::string reason;
    try {
      reason = gpu_obstacle(build, device, describe(device));
    } catch (const DeviceError& error) {
      reason = concat(device, ": ", error.what());
    }
    if (reason.empty()) return {device, index == 0 ? "" : concat("using ", device, ": ", reasons)};
    reasons += (reasons.empty() ? "" : "; ") + reason;
  }
  return {Device::cpu(), "using the CPU: " + reasons};
}

}  // namespace nvmatrix
