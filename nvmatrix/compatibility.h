// Whether a build runs on a GPU, and what to do if not. None of this touches a device, so made-up ones can be tested.
#pragma once

#include <functional>

#include "nvmatrix/device.h"

namespace nvmatrix {

/// From and to the spelling of the build option, such as "75,90,90-ptx".
std::vector<Architecture> parse_architectures(std::string_view text);
std::string architectures_text(const std::vector<Architecture>& architectures);

/// "8.6" for 86.
std::string capability_text(int capability);

/// Whether code that was compiled for capability `least` or more runs on the GPU.
bool has_code_for(const CudaStatus& build, int capability, int least = 0);

/// A sentence with the command that adds code for this capability to the build.
std::string rebuild_advice(const CudaStatus& build, int capability);

/// Why the build cannot run on the GPU, and the cure. Empty if it can.
std::string gpu_obstacle(const CudaStatus& build, Device device, const GpuInfo& gpu);

/// Why CUDA shows no GPU, and the cure. `cuda_says` is its own text, for a reason other than the driver's age.
std::string no_gpu_reason(int driver_version, int runtime_version, std::string_view cuda_says);

DeviceChoice choose_device(const CudaStatus& build, const std::function<GpuInfo(Device)>& describe);

}  // namespace nvmatrix
