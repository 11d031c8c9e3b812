// Muon: a step of Nesterov momentum whose singular values are all brought near 1, by rounds of
// X = X (a + b A + c A^2) with A = transpose(X) X, after X has been scaled to a norm of 1.
#include "convnet/kernels/sgd_rule.h"
#include "nvmatrix/gemm.h"

namespace convnet {
namespace {

constexpr double kA = 3.4445;
constexpr double kB = -4.7750;
constexpr double kC = 2.0315;
constexpr double kLeastNorm = 1e-7;

// The sums of squares.
struct Squares {
  double step, weights;

  NVMATRIX_HD Squares operator+(const Squares& other) const { return {step + other.step, weights + other.weights}; }
};

// A matrix's packs, in equal runs for as many teams.
struct Parts {
  static constexpr int kLeastPacks = 256;
  static constexpr int kMostParts = 1024;

  explicit Parts(const NVMatrix& matrix)
      : row_packs(pack_count(matrix)),
        packs(matrix.rows() * row_packs),
        each(std::max<Index>(nvmatrix::ceil_div(packs, kMostParts), kLeastPacks)),
        count(nvmatrix::ceil_div(packs, each)) {}

  template <class Team, class Visit>
  NVMATRIX_HD void for_each_pack(Team team, Index part, const Visit& visit) const {
    for (Index i = part * each + team.rank(); i < smaller((part + 1) * each, packs); i += team.size())
      visit(i / row_packs, i % row_packs);
  }

  Index row_packs, packs, each, count;
};

// Leaves the step in place of the gradient, and each part's squares.
template <class R>
struct Momentum {
  Parts parts;
  Ref<R> gradient, increments, weights;
  R momentum, gradient_scale;
  RateRef rate;
  Squares* squares;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index part) const {
    const bool halted = rate.halted();
    Squares total{};
    parts.for_each_pack(team, part, [&](Index row, Index pack) {
      Pack<R> grads = gradient.load(row, pack);
      Pack<R> sums = increments.load(row, pack);
      const Pack<R> values = weights.load(row, pack);
      R of_step = 0, of_weights = 0;
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<R>; ++i) {
        sums[i] = momentum * sums[i] + gradient_scale * grads[i];
        grads[i] = gradient_scale * grads[i] + momentum * sums[i];
        if (pack * kLanes<R> + i >= gradient.cols()) continue;
        of_step += grads[i] * grads[i];
        of_weights += values[i] * values[i];
      }
      if (halted) return;
      total = total + Squares{of_step, of_weights};
      increments.store(row, pack, sums);
      gradient.store(row, pack, grads);
    });
    total = team.reduce(total, Plus{});
    if (team.rank() == 0) squares[part] = total;
  }
};

// Each team adds up all the parts' squares itself, which saves a launch.
template <class T>
struct Normalise {
  using R = Real<T>;

  Parts parts;
  Ref<R> step;
  const Squares* squares;
  Ref<T> result;
  R* squared_norms;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index part) const {
    Squares total{};
    for (Index other = team.rank(); other < parts.count; other += team.size()) total = total + squares[other];
    total = team.reduce(total, Plus{});
    if (part == 0 && team.rank() == 0) {
      squared_norms[0] = static_cast<R>(total.step);
      squared_norms[1] = static_cast<R>(total.weights);
    }
    const R norm = std::sqrt(static_cast<R>(total.step)) + static_cast<R>(kLeastNorm);
    parts.for_each_pack(team, part, [&](Index row, Index pack) {
      auto values = nvmatrix::bit_cast<Pack<T, kLanes<R>>>(step.load(row, pack));
      for (R& value : values.lane) value /= norm;
      result.store(row, pack, values);
    });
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
    const Parts parts(gradient);
    auto* const squares = static_cast<Squares*>(context.scratch(parts.count * Index{sizeof(Squares)}));
    R* const squared_norms = space.norms.data<R>();
    launch_teams(
        context, parts.count, parts.each,
        Momentum<R>{parts, Ref<R>(gradient), Ref<R>(state.increments), Ref<R>(state.values),
                    static_cast<R>(optimizer.momentum), static_cast<R>(step.gradient_scale), step.rate, squares});
    launch_teams(context, parts.count, parts.each,
                 Normalise<T>{parts, Ref<R>(gradient), squares, Ref<T>(space.step), squared_norms});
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
    launch(context, gradient.rows(), pack_count(gradient),
           Apply<T>{SgdRule<R>(step, state), step, Ref<T>(*current), Ref<R>(gradient), squared_norms + 1,
                    static_cast<R>(optimizer.muon_norm * std::sqrt(static_cast<double>(gradient.cols())))});
  });
}

}  // namespace convnet
