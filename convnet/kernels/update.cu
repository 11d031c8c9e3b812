#include "convnet/kernels/update.h"

#include "convnet/kernels/sgd_rule.h"

namespace convnet {
namespace {

using nvmatrix::BFloat16;

template <class R>
struct Sgd {
  SgdRule<R> rule;
  bool clears_gradient;
  Ref<R> gradient;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    if (rule.halted()) return;
    rule.apply(rule.steps(), row, pack, gradient.load(row, pack), rule.load(row, pack));
    if (clears_gradient) gradient.store(row, pack, {});
  }
};

template <class R>
struct SgdOfVectors {
  Sgd<R> vectors[kMostVectorUpdates];

  NVMATRIX_HD void operator()(Index vector, Index pack) const {
    if (pack * kLanes<R> < vectors[vector].gradient.cols()) vectors[vector](0, pack);
  }
};

template <class R>
struct AdamW {
  static constexpr R kEpsilon = 1e-8;

  SgdRule<R> storage;
  UpdateStep step;
  UpdateCount count;
  Ref<R> gradient, squares;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    if (storage.halted()) return;
    const Index updates = (step.rate.clock->state.step * count.passes + count.pass + 1) / count.period;
    // 1 - beta ^ updates, without the cancellation.
    const auto filled = [&](R rest) {
      return rest >= 1 ? R{1} : -std::expm1(static_cast<R>(updates) * std::log1p(-rest));
    };
    const auto rate = static_cast<R>(step.rate.get());
    const auto mean_share = static_cast<R>(1 - step.optimizer.momentum);
    const auto square_share = static_cast<R>(1 - step.optimizer.beta2);
    const R mean_gain = 1 / filled(mean_share);
    const R square_gain = 1 / filled(square_share);
    const Pack<R> grads = gradient.load(row, pack);
    Pack<R> mean_squares = squares.load(row, pack);
    auto state = storage.load(row, pack);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<R>; ++i) {
      const R grad = static_cast<R>(step.gradient_scale) * grads[i];
      state.changes[i] += mean_share * (grad - state.changes[i]);
      mean_squares[i] += square_share * (grad * grad - mean_squares[i]);
      const R direction = state.changes[i] * mean_gain / (std::sqrt(mean_squares[i] * square_gain) + kEpsilon);
      state.weights[i] -= rate * (direction + static_cast<R>(step.optimizer.decay) * state.weights[i]);
    }
    storage.store(row, pack, state);
    squares.store(row, pack, mean_squares);
    if (step.clears_gradient) gradient.store(row, pack, {});
  }
};

// One team takes one filter.
template <class R>
struct Constrain {
  Constraint constraint;
  Ref<R> values;
  Ref<BFloat16> narrow;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index filter) const {
    const Index size = constraint.bank_rows;
    const Index first = filter / values.cols() * size;
    const Index col = filter % values.cols();
    const auto weight = [&](Index i) { return static_cast<double>(values.get(first + i, col)); };
    const auto norm_about = [&](double centre) {
      return std::sqrt(
          over_rows(team, size, 0.0, Plus{}, [&](Index i) { return (weight(i) - centre) * (weight(i) - centre); }));
    };
    double factor = 1;
    if (constraint.spread_max > 0) {
      const auto count = static_cast<double>(size);
      const double spread = norm_about(over_rows(team, size, 0.0, Plus{}, weight) / count) / count;
      if (spread > 0) factor = smaller(larger(spread, constraint.spread_min), constraint.spread_max) / spread;
    }
    if (constraint.ball > 0) {
      const double norm = factor * norm_about(0);
      if (norm > (constraint.ball_only_shrinks ? constraint.ball : 0)) factor *= constraint.ball / norm;
    }
    for (Index i = team.rank(); i < size; i += team.size()) {
      const auto scaled = static_cast<R>(weight(i) * factor);
      values.set(first + i, col, scaled);
      if (narrow) narrow.set(first + i, col, static_cast<float>(scaled));
    }
  }
};

template <class R>
struct AddAtRate {
  Ref<R> part;
  RateRef rate;
  GradientRef<R> gradient;

  NVMATRIX_HD void operator()(Index row, Index col) const {
    gradient.put(row, col, static_cast<R>(rate.get()) * part.get(row, col));
  }
};

}  // namespace

void sgd_update(Context& context, const UpdateStep& step, const NVMatrix& gradient, const UpdateState& state) {
  with_real_type(gradient.dtype(), [&]<class R>() {
    launch(context, gradient.rows(), pack_count(gradient),
           Sgd<R>{SgdRule<R>(step, state), step.clears_gradient, Ref<R>(gradient)});
  });
}

void sgd_updates(Context& context, std::span<const VectorUpdate> updates) {
  with_real_type(updates.front().gradient.dtype(), [&]<class R>() {
    Index packs = 0;
    const auto vector = [&](std::size_t i) {
      const auto& [step, gradient, state] = updates[std::min(i, updates.size() - 1)];
      packs = std::max(packs, pack_count(gradient));
      return Sgd<R>{SgdRule<R>(step, state), step.clears_gradient, Ref<R>(gradient)};
    };
    const auto all = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...> /*indices*/) {
      return SgdOfVectors<R>{{vector(kIndex)...}};
    }(std::make_index_sequence<kMostVectorUpdates>{});
    static_assert(sizeof all < 4000);
    launch(context, std::ssize(updates), packs, all);
  });
}

void adamw_update(Context& context, const UpdateStep& step, UpdateCount count, const NVMatrix& gradient,
                  const UpdateState& state, const NVMatrix& squares) {
  with_real_type(gradient.dtype(), [&]<class R>() {
    launch(context, gradient.rows(), pack_count(gradient),
           AdamW<R>{SgdRule<R>(step, state), step, count, Ref<R>(gradient), Ref<R>(squares)});
  });
}

void constrain(Context& context, const Constraint& constraint, const NVMatrix& values, const NVMatrix* narrow) {
  with_real_type(values.dtype(), [&]<class R>() {
    launch_teams(context, values.size() / constraint.bank_rows, constraint.bank_rows,
                 Constrain<R>{constraint, Ref<R>(values), optional_ref<BFloat16>(narrow)});
  });
}

void add_at_rate(Context& context, const NVMatrix& part, RateRef rate, const NVMatrix& gradient, bool accumulate) {
  with_real_type(part.dtype(), [&]<class R>() {
    launch(context, part.rows(), part.cols(), AddAtRate<R>{Ref<R>(part), rate, {gradient, accumulate}});
  });
}

}  // namespace convnet
