#include "convnet/ops/op.h"

namespace convnet {

Index Op::bytes(const Tensors& tensors) const {
  Index bytes = 0;
  for (const Use& use : operands().uses) {
    if (use.access != Access::kPeek) bytes += tensors[use.tensor].bytes() * (use.access == Access::kReadWrite ? 2 : 1);
  }
  return bytes;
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
