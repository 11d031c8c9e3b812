// Builds and GPUs that this machine does not have.
#pragma once

#include "nvmatrix/compatibility.h"

namespace support {

inline nvmatrix::CudaStatus build_of(std::string_view architectures, int toolkit = 13) {
  const std::vector<int> of_12 = {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90};
  const std::vector<int> of_13 = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
  return {.runtime_version = toolkit * 1000,
          .architectures = nvmatrix::parse_architectures(architectures),
          .compilable = toolkit == 12 ? of_12 : of_13};
}

inline nvmatrix::GpuInfo gpu_of(int capability) {
  return {.name = nvmatrix::concat("Card ", capability), .capability = capability};
}

}  // namespace support
