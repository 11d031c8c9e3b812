#include "cudaconv/pool.h"

namespace cudaconv {
namespace {

bool windows_touch(int length, int outputs, int window, int stride, int start) {
  return Index{start} + window > 0 && start + Index{outputs - 1} * stride < length &&
         Index{length} + window <= kMaxRows;
}

}  // namespace

void PoolShape::validate() const {
  input.validate();
  output().validate();
  if (window.y < 1 || window.x < 1 || stride.y < 1 || stride.x < 1 || window.area() > kMaxRows) {
    throw OperandError("a pool cannot have window ", window, " and stride ", stride, ": both start at 1");
  }
  if (!windows_touch(input.height, outputs.y, window.y, stride.y, start.y) ||
      !windows_touch(input.width, outputs.x, window.x, stride.x, start.x)) {
    throw OperandError("of ", outputs, " windows of ", window, " with stride ", stride, " from ", start,
                       ", some lie wholly outside the ", Extent{input.height, input.width}, " image");
  }
}

}  // namespace cudaconv
