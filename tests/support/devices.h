// Runs one test on several devices, types, back ends and read paths.
#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "cudaconv/conv.h"

namespace support {

using cudaconv::Backend;
using nvmatrix::Context;
using nvmatrix::Device;
using nvmatrix::DType;
using nvmatrix::Index;
using nvmatrix::NVMatrix;
using nvmatrix::ReadPath;

/// Set by --require-gpu, which turns a skip for want of a GPU into a failure.
inline bool& gpu_required() {
  static bool required = false;
  return required;
}

/// Set by --sample-tiles. A layer has hundreds of sm90 plans, which are too many under a sanitizer.
inline bool& samples_tiles() {
  static bool samples = false;
  return samples;
}

/// From one of a back end's tiles that is tried to the next. It is prime, since the list of plans has periods.
inline int tile_step(Backend backend) { return samples_tiles() && backend == Backend::kSm90 ? 11 : 1; }

#define SKIP_FOR_WANT_OF_GPU(reason)                   \
  do {                                                 \
    if (::support::gpu_required()) FAIL() << (reason); \
    GTEST_SKIP() << (reason);                          \
  } while (false)

#define NEEDS_GPU() \
  if (::nvmatrix::cuda_status().gpus == 0) SKIP_FOR_WANT_OF_GPU("needs a GPU: " + ::nvmatrix::cuda_status().problem)

struct Target {
  Backend backend;
  DType dtype;
  ReadPath read_path = ReadPath::kAuto;

  Device device() const { return backend == Backend::kCpu ? Device::cpu() : Device::gpu(0); }
};

inline std::ostream& operator<<(std::ostream& out, const Target& target) {
  out << (target.backend == Backend::kAuto ? "gpu" : name_of(target.backend)) << '_' << target.dtype;
  if (target.read_path == ReadPath::kAuto) return out;
  return out << (target.read_path == ReadPath::kTexture ? "_texture" : "_restrict");
}

inline const std::vector<Target> kEveryTypeOnEveryDevice = {
    {Backend::kCpu, DType::kFloat32},  {Backend::kCpu, DType::kBFloat16},  {Backend::kCpu, DType::kFloat64},
    {Backend::kAuto, DType::kFloat32}, {Backend::kAuto, DType::kBFloat16}, {Backend::kAuto, DType::kFloat64}};

class OnTarget : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (device().is_gpu()) {
      NEEDS_GPU();
    }
    if (GetParam().backend == Backend::kSm90 && nvmatrix::gpu_info(device()).capability != 90) {
      SKIP_FOR_WANT_OF_GPU("needs a GPU of capability 9.0");
    }
    if (GetParam().backend == Backend::kSm80 && nvmatrix::gpu_info(device()).capability < 80) {
      SKIP_FOR_WANT_OF_GPU("needs a GPU of capability 8.0 or more");
    }
    context_ = Context(device(), GetParam().read_path);
  }

  static Device device() { return GetParam().device(); }
  static DType dtype() { return GetParam().dtype; }
  Context& context() { return context_; }

 private:
  Context context_{Device::cpu()};
};

#define RUN_ON(suite, targets) \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(targets), testing::PrintToStringParamName())

}  // namespace support
