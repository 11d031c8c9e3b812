#include "convnet/ops/op.h"

namespace convnet {

std::vector<Context> make_streams(Device device, nvmatrix::ReadPath read_path) {
  std::vector<Context> streams;
  streams.reserve(kStreamCount);
  for (int i = 0; i < kStreamCount; ++i) {
    const bool is_urgent = static_cast<Stream>(i) == Stream::kMain || static_cast<Stream>(i) == Stream::kNetwork;
    streams.emplace_back(device, read_path, is_urgent ? nvmatrix::Urgency::kUrgent : nvmatrix::Urgency::kUsual);
  }
  return streams;
}

Index Op::bytes(const Tensors& tensors) const {
  Index bytes = 0;
  for (const Use& use : operands().uses) {
    if (use.access != Access::kPeek) bytes += tensors[use.tensor].bytes() * (use.access == Access::kReadWrite ? 2 : 1);
  }
  return bytes - value_->bytes_spared(tensors);
}

// The operands point into the new value, which is not const.

Op Op::with_source(const Source& source) const {
  Op copy(value_->clone());
  *const_cast<Source*>(copy.operands().source) = source;
  return copy;
}

Op Op::with_result(const Result& result) const {
  Op copy(value_->clone());
  *const_cast<Result*>(copy.operands().result) = result;
  return copy;
}

}  // namespace convnet
