// The update of one pack of weights, for every kernel that makes one.
#pragma once

#include "convnet/kernels/common.h"
#include "convnet/kernels/update.h"

namespace convnet {

template <class R>
class SgdRule {
 public:
  /// What multiplies the gradient, and the weights.
  struct Steps {
    R gradient, decay;
  };

  struct State {
    Pack<R> weights, changes;
  };

  SgdRule(const SgdStep& step, const SgdState& state)
      : step_(step), values_(state.values), increments_(state.increments), narrow_(optional_ref<BFloat16>(state.narrow)) {}

  NVMATRIX_HD Steps steps() const {
    const auto rate = static_cast<R>(step_.rate.get());
    const auto scale = static_cast<R>(step_.gradient_scale);
    return {step_.gradient_has_rate ? scale : rate * scale, rate * static_cast<R>(step_.decay)};
  }

  NVMATRIX_HD State load(Index row, Index pack) const { return {values_.load(row, pack), increments_.load(row, pack)}; }

  NVMATRIX_HD void apply(Steps steps, Index row, Index pack, const Pack<R>& slopes, State state) const {
    auto& [weights, changes] = state;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<R>; ++i) {
      changes[i] = static_cast<R>(step_.momentum) * changes[i] - steps.gradient * slopes[i] - steps.decay * weights[i];
      weights[i] += changes[i];
    }
    increments_.store(row, pack, changes);
    values_.store(row, pack, weights);
    if constexpr (std::is_same_v<R, float>) {
      // A last, partial pack spills into the row's padding, which is free for that.
      if (narrow_) {
        store_aligned(narrow_.address(row, pack * kLanes<R>), narrow(nvmatrix::bit_cast<Pack<BFloat16, kLanes<R>>>(weights)));
      }
    }
  }

 private:
  using BFloat16 = nvmatrix::BFloat16;

  SgdStep step_;
  Ref<R> values_, increments_;
  Ref<BFloat16> narrow_;
};

}  // namespace convnet
