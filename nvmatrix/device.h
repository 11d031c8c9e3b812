// Where a matrix lives, and what that device can do.
#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "nvmatrix/dtype.h"

namespace nvmatrix {

class Device {
 public:
  static constexpr Device cpu() { return Device(-1); }
  static constexpr Device gpu(int index) { return Device(index); }

  /// Reads "cpu", "cuda", "cuda:N" or "auto", which is auto_device(). Throws if that GPU cannot be used.
  static Device parse(std::string_view text);

  constexpr bool is_gpu() const { return index_ >= 0; }
  constexpr int index() const { return index_; }
  constexpr bool operator==(const Device&) const = default;

 private:
  constexpr explicit Device(int index) : index_(index) {}
  int index_;
};

std::ostream& operator<<(std::ostream& out, Device device);

struct GpuInfo {
  std::string name;
  int capability = 0;  // 90 for 9.0
  int multiprocessors = 0;
  Index memory_bytes = 0;
  Index shared_bytes = 0;  // the most for one block
  Index max_texels = 0;    // of 16 bytes, in a linear texture
  Index texture_alignment = 0;
};

struct Architecture {
  int capability = 0;
  bool is_ptx = false;  // and not machine code

  bool operator==(const Architecture&) const = default;
};

struct CudaStatus {
  int gpus = 0;
  std::string problem;                      // why there is no GPU; empty if there is one
  int runtime_version = 0;                  // 13000 for 13.0; 0 in a build without CUDA
  int driver_version = 0;                   // 0 if there is no driver
  std::vector<Architecture> architectures;  // those compiled in
  std::vector<int> compilable;              // the capabilities that the build's toolkit knows, in order
};

struct DeviceChoice {
  Device device;
  std::string notice;  // why it is not cuda:0; empty if it is
};

/// Starts CUDA on the first call, and never throws for lack of it.
const CudaStatus& cuda_status();
const GpuInfo& gpu_info(Device device);

/// The first GPU that this build can run on, or else the CPU.
DeviceChoice auto_device();

/// Throws DeviceError if the device is absent, or if the build has no code for it.
void require_usable(Device device);

/// For the CPU, what the system can still give, within the limits of this process.
Index free_memory_bytes(Device device);

}  // namespace nvmatrix
