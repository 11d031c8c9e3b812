#include "nvmatrix/context.h"

#include <algorithm>
#include <cstdlib>

#include "nvmatrix/gpu.h"
#include "nvmatrix/memory.h"

namespace nvmatrix {

ReadPath parse_read_path(std::string_view name) {
  if (name == "auto") return ReadPath::kAuto;
  if (name == "texture") return ReadPath::kTexture;
  if (name == "restrict") return ReadPath::kRestrict;
  throw DeviceError("unknown read path '", name, "'; use auto, texture or restrict");
}

Context::Context(Device device, ReadPath read_path, Urgency urgency) : device_(device), read_path_(read_path) {
  if (!on_gpu()) return;
  require_usable(device);
  const char* const debug = std::getenv("CONVNET_DEBUG_SYNC");
  waits_for_kernels_ = debug != nullptr && *debug != '\0' && std::string_view(debug) != "0";
  stream_ = gpu::make_stream(device, urgency);
}

void Context::synchronize() {
  if (on_gpu()) gpu::synchronize(*this);
}

void* Context::scratch(Index bytes) {
  if (bytes > scratch_bytes_ || scratch_blocks_.empty()) {
    const Index grown = std::max({bytes, 2 * scratch_bytes_, Index{1} << 16});
    scratch_blocks_.push_back(allocate(device_, grown));
    scratch_bytes_ = grown;
  }
  return scratch_blocks_.back().get();
}

void* Context::blas() {
  if (!blas_) blas_ = gpu::make_blas(*this);
  return blas_.get();
}

}  // namespace nvmatrix
