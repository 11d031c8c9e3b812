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
    R rate;
  };

  struct State {
    Pack<R> weights, changes;
  };

  /// The matrices own their padding, so a last, partial pack is taken whole.
  SgdRule(const UpdateStep& step, const UpdateState& state)
      : step_(step),
        momentum_(static_cast<R>(step.optimizer.momentum)),
        values_(state.values.data<R>()),
        increments_(state.increments.data<R>()),
        stride_(state.values.stride()),
        narrow_(state.narrow != nullptr ? state.narrow->data<BFloat16>() : nullptr),
        narrow_stride_(state.narrow != nullptr ? state.narrow->stride() : 0) {}

  NVMATRIX_HD bool halted() const { return step_.rate.halted(); }

  NVMATRIX_HD Steps steps() const {
    const auto rate = static_cast<R>(step_.rate.get());
    const auto scale = static_cast<R>(step_.gradient_scale);
    const auto decay = static_cast<R>(step_.optimizer.decay);
    if (is_nesterov()) return {scale, decay, rate};
    return {step_.gradient_has_rate ? scale : rate * scale, rate * decay, rate};
  }

  NVMATRIX_HD State load(Index row, Index pack) const {
    const Index first = row * stride_ + pack * kLanes<R>;
    return {widen<R>(load_aligned<Texel>(values_ + first)), widen<R>(load_aligned<Texel>(increments_ + first))};
  }

  NVMATRIX_HD void apply(Steps steps, Index row, Index pack, const Pack<R>& grads, State state) const {
    auto& [weights, changes] = state;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<R>; ++i) {
      if (is_nesterov()) {
        const R grad = steps.gradient * grads[i] + steps.decay * weights[i];
        changes[i] = momentum_ * changes[i] + grad;
        weights[i] -= steps.rate * (grad + momentum_ * changes[i]);
      } else {
        changes[i] = momentum_ * changes[i] - steps.gradient * grads[i] - steps.decay * weights[i];
        weights[i] += changes[i];
      }
    }
    store(row, pack, state);
  }

  NVMATRIX_HD void store(Index row, Index pack, const State& state) const {
    const auto& [weights, changes] = state;
    store_aligned(increments_ + row * stride_ + pack * kLanes<R>, narrow(changes));
    store_aligned(values_ + row * stride_ + pack * kLanes<R>, narrow(weights));
    if constexpr (std::is_same_v<R, float>) {
      if (narrow_ == nullptr) return;
      store_aligned(narrow_ + row * narrow_stride_ + pack * kLanes<R>,
                    narrow(nvmatrix::bit_cast<Pack<BFloat16, kLanes<R>>>(weights)));
    }
  }

 private:
  using BFloat16 = nvmatrix::BFloat16;

  NVMATRIX_HD bool is_nesterov() const { return step_.optimizer.kind == Optimizer::Kind::kNesterov; }

  UpdateStep step_;
  R momentum_;
  R* values_;
  R* increments_;
  Index stride_;
  BFloat16* narrow_;
  Index narrow_stride_;
};

}  // namespace convnet
