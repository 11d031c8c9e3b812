// Muon: a step of Nesterov momentum whose singular values are all brought near 1, by rounds of
// X = X (a + b A + c A^2) with A = transpose(X) X, after X has been scaled to a norm of 1.
#include "convnet/kernels/sgd_rule.h"
#include "nvmatrix/gemm.h"
#include "nvmatrix/reduce.h"

namespace convnet {
namespace {

constexpr double kA = 3.4445;
constexpr double kB = -4.7750;
constexpr double kC = 2.0315;
constexpr double kLeastNorm = 1e-7;

// Leaves the step in place of the gradient.
template <class R>
struct Momentum {
  Ref<R> gradient, increments;
  R momentum, gradient_scale;
  RateRef rate;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    if (rate.halted()) return;
    Pack<R> grads = gradient.load(row, pack);
    Pack<R> sums = increments.load(row, pack);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<R>; ++i) {
      sums[i] = momentum * sums[i] + gradient_scale * grads[i];
      grads[i] = gradient_scale * grads[i] + momentum * sums[i];
    }
    increments.store(row, pack, sums);
    gradient.store(row, pack, grads);
  }
};

template <class T>
struct Normalise {
  using R = Real<T>;

  Ref<R> step;
  const R* squared_norm;
  Ref<T> result;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    auto values = nvmatrix::bit_cast<Pack<T, kLanes<R>>>(step.load(row, pack));
    for (R& value : values.lane) value /= std::sqrt(*squared_norm) + static_cast<R>(kLeastNorm);
    result.store(row, pack, values);
  }
};

template <class T>
struct LinearTerms {
  Ref<T> gram, polynomial;

  NVMATRIX_HD void operator()(Index row, Index col) const {
    polynomial.set(row, col, static_cast<Real<T>>(kB) * gram.get(row, col) + static_cast<Real<T>>(row == col ? kA : 0));
  }
};

template <class T>
struct Apply {
  using R = Real<T>;

  SgdRule<R> storage;
  UpdateStep settings;
  Ref<T> step;
  Ref<R> gradient;
  const R* squared_norm;  // of the weights
  R wanted_norm;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    if (storage.halted()) return;
    const auto rate = static_cast<R>(settings.rate.get());
    const R rescale = wanted_norm > 0 && *squared_norm > 0 ? wanted_norm / std::sqrt(*squared_norm) : 1;
    const R kept = rescale * (1 - rate * static_cast<R>(settings.optimizer.decay));
    const auto direction = step.template load<kLanes<R>>(row, pack);
    auto state = storage.load(row, pack);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<R>; ++i) state.weights[i] = kept * state.weights[i] - rate * direction[i];
    storage.store(row, pack, state);
    if (settings.clears_gradient) gradient.store(row, pack, {});
  }
};

}  // namespace

void muon_update(Context& context, const UpdateStep& step, const NVMatrix& gradient, const UpdateState& state,
                 const MuonSpace& space) {
  with_float_type(space.step.dtype(), [&]<class T>() {
    using R = Real<T>;
    const Optimizer& optimizer = step.optimizer;
    const auto for_each_pack = [&](const auto& body) { launch(context, gradient.rows(), pack_count(gradient), body); };
    const auto squared_norm = [&](const NVMatrix& matrix, int place) {
      nvmatrix::reduce_rows(context, nvmatrix::Reduction::kSumSquares, matrix,
                            space.norms.slice_cols(place, place + 1));
    };
    for_each_pack(Momentum<R>{Ref<R>(gradient), Ref<R>(state.increments), static_cast<R>(optimizer.momentum),
                              static_cast<R>(step.gradient_scale), step.rate});
    squared_norm(gradient, 0);
    if (optimizer.muon_norm > 0) squared_norm(state.values, 1);
    for_each_pack(Normalise<T>{Ref<R>(gradient), space.norms.data<R>(), Ref<T>(space.step)});
    const NVMatrix* current = &space.step;
    const NVMatrix* next = &space.next_step;
    const bool is_tall = gradient.rows() >= gradient.cols();
    for (int round = 0; round < optimizer.muon_rounds; ++round, std::swap(current, next)) {
      gemm(context, *current, *current, space.gram, {.transpose_a = is_tall, .transpose_b = !is_tall});
      launch(context, space.gram.rows(), space.gram.cols(),
             LinearTerms<T>{Ref<T>(space.gram), Ref<T>(space.polynomial)});
      gemm(context, space.gram, space.gram, space.polynomial, {.alpha = kC, .beta = 1});
      is_tall ? gemm(context, *current, space.polynomial, *next) : gemm(context, space.polynomial, *current, *next);
    }
    for_each_pack(Apply<T>{SgdRule<R>(step, state), step, Ref<T>(*current), Ref<R>(gradient), space.norms.data<R>() + 1,
                           static_cast<R>(optimizer.muon_norm * std::sqrt(static_cast<double>(gradient.cols())))});
  });
}

}  // namespace convnet
