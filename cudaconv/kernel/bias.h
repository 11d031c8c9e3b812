// A convolution's optional bias, as a kernel sees it.
#pragma once

#include "cudaconv/conv.h"

namespace cudaconv {

template <class R>
class BiasRef {
 public:
  BiasRef() = default;
  BiasRef(const NVMatrix* bias, const ConvShape& shape) : BiasRef(bias, shape.output) {}
  BiasRef(const NVMatrix* bias, const ImageShape& image)
      : values_(bias != nullptr ? bias->data<R>() : nullptr),
        per_output_(bias != nullptr && bias->size() != image.channels) {}

  bool is_per_output() const { return per_output_; }

  /// The bias of `filter` in the output's `row`.
  NVMATRIX_HD R get(int filter, Index row) const {
    return values_ != nullptr ? values_[per_output_ ? row : filter] : R{0};
  }

 private:
  const R* values_ = nullptr;
  bool per_output_ = false;
};

}  // namespace cudaconv
