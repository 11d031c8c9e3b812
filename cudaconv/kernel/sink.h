// An Output as a kernel sees it.
#pragma once

#include "cudaconv/output.h"
#include "nvmatrix/kernel/math.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv {

using nvmatrix::BFloat16;
using nvmatrix::ceil_div;
using nvmatrix::Real;
using nvmatrix::round_up;
using nvmatrix::with_float_type;
using namespace nvmatrix::kernel;

template <class T>
class Sink {
 public:
  explicit Sink(const Output& output)
      : target_(output.matrix),
        mask_(optional_ref<T>(output.epilogue.mask())),
        accumulate_(output.epilogue.accumulate),
        rectify_(output.epilogue.rectify) {}

  template <int kCount = kLanes<T>>
  NVMATRIX_HD void store(Index row, Index pack, Pack<T, kCount> values) const {
    if (accumulate_) {
      const auto old = target_.template load<kCount>(row, pack);
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] += old[i];
    }
    if (rectify_) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = rectify(values[i]);
    }
    if (mask_) {
      const auto mask = mask_.template load<kCount>(row, pack);
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = mask[i] > 0 ? values[i] : Real<T>{0};
    }
    target_.store(row, pack, values);
  }

 private:
  Ref<T> target_;
  Ref<T> mask_;
  bool accumulate_;
  bool rectify_;
};

}  // namespace cudaconv
