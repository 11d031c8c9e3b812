// One team takes one case.
#include "convnet/kernels/softmax.h"

#include <limits>

#include "convnet/kernels/class_terms.h"

namespace convnet {
namespace {

template <class R>
struct Softmax {
  Ref<R> x, y;
  Index rows;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index col) const {
    run(team, col, [](Index /*row*/, R /*probability*/) {});
  }

  // A member holds its first logits, which on a GPU are usually all that it has.
  template <class Team, class Also>
  NVMATRIX_HD void run(Team team, Index col, const Also& also) const {
    constexpr int kHeld = 4;
    R held[kHeld] = {};
    NVMATRIX_UNROLL
    for (int i = 0; i < kHeld; ++i) held[i] = x.get(smaller<Index>(team.rank() + i * team.size(), rows - 1), col);
    const auto for_each_logit = [&](const auto& visit) {
      Index row = team.rank();
      NVMATRIX_UNROLL
      for (int i = 0; i < kHeld; ++i, row += team.size()) {
        if (row < rows) visit(row, held[i]);
      }
      for (; row < rows; row += team.size()) visit(row, x.get(row, col));
    };
    auto top = static_cast<R>(-HUGE_VAL);
    for_each_logit([&](Index /*row*/, R logit) { top = Larger{}(top, logit); });
    top = team.reduce(top, Larger{});
    R sum = 0;
    for_each_logit([&](Index /*row*/, R logit) { sum = Plus{}(sum, std::exp(logit - top)); });
    sum = team.reduce(sum, Plus{});
    for_each_logit([&](Index row, R logit) {
      const R probability = std::exp(logit - top) / sum;
      y.set(row, col, probability);
      also(row, probability);
    });
  }
};

template <class T>
struct SoftmaxBackward {
  Ref<Real<T>> y;
  Ref<T> dy;
  GradientRef<T> dx;
  Index rows;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index col) const {
    const auto mean =
        over_rows(team, rows, Real<T>{0}, Plus{}, [&](Index row) { return y.get(row, col) * dy.get(row, col); });
    for (Index row = team.rank(); row < rows; row += team.size())
      dx.put(row, col, y.get(row, col) * (dy.get(row, col) - mean));
  }
};

template <class R>
struct LogregNumbers {
  const std::int32_t* labels;
  Ref<R> probabilities, logits, numbers;
  Index classes;
  int top_k;  // 0 for none
  R smoothing;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index col) const {
    const Index label = labels[col];
    const R own = label >= 0 && label < classes ? probabilities.get(label, col) : static_cast<R>(NAN);
    const int above = over_rows(team, classes, 0, Plus{}, [&](Index row) { return probabilities.get(row, col) > own; });
    const int equal =
        over_rows(team, classes, 0, Plus{}, [&](Index row) { return probabilities.get(row, col) == own; });
    R loss = own < std::numeric_limits<R>::min() ? loss_past_underflow(team, label, col) : -std::log(own);
    if (smoothing > 0 && !is_nan(own)) {
      const R total = over_rows(team, classes, R{0}, Plus{}, [&](Index row) { return logits.get(row, col); });
      loss += smoothing * (logits.get(label, col) - total / static_cast<R>(classes));
    }
    if (team.rank() > 0) return;
    numbers.set(0, col, loss);
    numbers.set(1, col, top_k_error<R>(1, above, equal));
    if (top_k > 0) numbers.set(2, col, top_k_error<R>(top_k, above, equal));
  }

  // The likeliest class cannot have underflowed, and the logits say how far below it the label is.
  template <class Team>
  NVMATRIX_HD R loss_past_underflow(Team team, Index label, Index col) const {
    if (!logits) return -std::log(std::numeric_limits<R>::min());
    const R top =
        over_rows(team, classes, static_cast<R>(-HUGE_VAL), Larger{}, [&](Index row) { return logits.get(row, col); });
    const R likeliest =
        over_rows(team, classes, R{0}, Larger{}, [&](Index row) { return probabilities.get(row, col); });
    return top - logits.get(label, col) - std::log(likeliest);
  }
};

template <class T>
struct LogregBackward {
  const std::int32_t* labels;
  Ref<Real<T>> probabilities;
  Real<T> scale, own_share, others_share;
  GradientRef<T> dx;

  NVMATRIX_HD void operator()(Index row, Index col) const { put(row, col, labels[col], probabilities.get(row, col)); }

  NVMATRIX_HD void put(Index row, Index col, int label, Real<T> probability) const {
    dx.put(row, col, scale * (probability - (label == row ? own_share : others_share)));
  }
};

template <class T>
struct SoftmaxAndBackward {
  Softmax<Real<T>> forward;
  LogregBackward<T> backward;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index col) const {
    const int label = backward.labels[col];
    forward.run(team, col, [&](Index row, Real<T> probability) { backward.put(row, col, label, probability); });
  }
};

}  // namespace

void softmax(Context& context, const NVMatrix& logits, const NVMatrix& probabilities) {
  with_real_type(logits.dtype(), [&]<class R>() {
    launch_teams(context, logits.cols(), logits.rows(),
                 Softmax<R>{Ref<R>(logits), Ref<R>(probabilities), logits.rows()});
  });
}

void softmax_backward(Context& context, const NVMatrix& probabilities, const NVMatrix& dy, const NVMatrix& dx,
                      bool accumulate) {
  with_float_type(dx.dtype(), [&]<class T>() {
    launch_teams(context, dx.cols(), dx.rows(),
                 SoftmaxBackward<T>{Ref<Real<T>>(probabilities), Ref<T>(dy), {dx, accumulate}, dx.rows()});
  });
}

void logreg_numbers(Context& context, const NVMatrix& labels, const NVMatrix& probabilities, const NVMatrix* logits,
                    int top_k, double smoothing, const NVMatrix& numbers) {
  with_real_type(probabilities.dtype(), [&]<class R>() {
    launch_teams(
        context, labels.cols(), probabilities.rows(),
        LogregNumbers<R>{labels.data<std::int32_t>(), Ref<R>(probabilities), optional_ref<R>(logits), Ref<R>(numbers),
                         probabilities.rows(), numbers.rows() > 2 ? top_k : 0, static_cast<R>(smoothing)});
  });
}

void logreg_backward(Context& context, const NVMatrix* logits, const NVMatrix& labels, const NVMatrix& probabilities,
                     double scale, double smoothing, const NVMatrix& dx, bool accumulate) {
  with_float_type(dx.dtype(), [&]<class T>() {
    const double spread = smoothing / static_cast<double>(dx.rows());
    const LogregBackward<T> backward{labels.data<std::int32_t>(),  Ref<Real<T>>(probabilities),
                                     static_cast<Real<T>>(scale),  static_cast<Real<T>>(1 - smoothing + spread),
                                     static_cast<Real<T>>(spread), {dx, accumulate}};
    if (logits == nullptr) return launch(context, dx.rows(), dx.cols(), backward);
    const Softmax<Real<T>> forward{Ref<Real<T>>(*logits), backward.probabilities, dx.rows()};
    launch_teams(context, dx.cols(), dx.rows(), SoftmaxAndBackward<T>{forward, backward});
  });
}

}  // namespace convnet
