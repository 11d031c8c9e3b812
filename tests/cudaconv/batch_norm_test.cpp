// Both directions, element by element against the formula in batch_norm.h.
#include "cudaconv/batch_norm.h"

#include <cmath>

#include "tests/support/inexact.h"

namespace cudaconv {
namespace {

using namespace support;

// Each addition errs by a rounding of its partial sum, with no bias, so the errors add as a root. The kernels add in a
// tree: a term is in at most kDepth partial sums, and if the terms share a sign, the squares of all the partial sums
// come to at most kTop times that of the whole. In float64 the CPU, like the reference, adds one term after another.
// The factor of 2 makes that over four deviations.
template <class Term>
Inexact sum_of(Index count, const Term& term) {
  constexpr double kDepth = 128;
  constexpr double kTop = 16;
  Inexact sum = term(0);
  double squares = sum.value * sum.value;
  double carried = sum.error * sum.error;
  for (Index i = 1; i < count; ++i) {
    const Inexact next = term(i);
    sum.value += next.value;
    squares += next.value * next.value;
    carried += next.error * next.error;
  }
  const auto n = static_cast<double>(count);
  const double whole = sum.value * sum.value;
  const double in_tree = std::pow(sum.unit, 2) * (std::min(n, kDepth) * squares + std::min(n, kTop) * whole);
  const double in_turn = std::pow(unit_roundoff(DType::kFloat64), 2) * 2 * n * (squares + whole);
  sum.error = 2 * std::sqrt(carried + in_tree + in_turn);
  return sum;
}

struct Reference {
  Reference(const BatchNorm& norm, const Grid& xs, const Grid& dys, const Grid& scales, const Grid& biases, DType dtype)
      : y(xs.rows, xs.cols),
        dx(y),
        scale_grads(1, scales.cols),
        bias_grads(scale_grads),
        means(scale_grads),
        variances(scale_grads) {
    const auto exactly = [&](double value) { return Inexact::exactly(value, dtype); };
    const auto stored = [&](double value) { return exactly(value) + exactly(0); };
    const Index count = norm.image.pixels() * xs.cols;
    const Inexact n = stored(static_cast<double>(count));
    for (Index c = 0; c < norm.image.channels; ++c) {
      const auto x = [&](Index i) { return exactly(xs.values[c * count + i]); };
      const auto dy = [&](Index i) { return exactly(dys.values[c * count + i]); };
      // About a value of the channel, so that a large mean is no excuse for a poor variance.
      const Inexact offset = sum_of(count, [&](Index i) { return x(i) - x(0); }) / n;
      const Inexact square = sum_of(count, [&](Index i) { return (x(i) - x(0)) * (x(i) - x(0)); }) / n;
      const Inexact mean = x(0) + offset;
      const Inexact variance = square - offset * offset;
      const Inexact inverse = exactly(1) / (variance + stored(norm.epsilon)).root();
      const Inexact gain = exactly(scales(0, c)) * inverse;

      const Inexact bias_grad = sum_of(count, dy);
      Inexact moment = sum_of(count, [&](Index i) { return dy(i) * (x(i) - exactly(mean.value)); });
      moment.error += mean.error * std::abs(bias_grad.value);  // the mean's error is the same in every term
      const Inexact mean_grad = bias_grad / n;
      const Inexact spread_grad = moment * inverse * inverse / n;
      for (Index i = 0; i < count; ++i) {
        const Inexact centred = x(i) - mean;
        y.set(c * count + i, centred * gain + exactly(biases(0, c)));
        dx.set(c * count + i, gain * (dy(i) - mean_grad - centred * spread_grad));
      }
      bias_grads.set(c, bias_grad);
      scale_grads.set(c, moment * inverse);
      const Inexact unbiased = variance * n / stored(std::max(n.value - 1, 1.0));
      means.set(c, stored(norm.keep * 2) + stored(1 - norm.keep) * mean);
      variances.set(c, stored(norm.keep * 3) + stored(1 - norm.keep) * unbiased);
    }
  }

  InexactGrid y, dx, scale_grads, bias_grads, means, variances;
};

class BatchNormOp : public OnTarget {
 protected:
  void check(int cases, ImageShape image, double offset = 0) {
    SCOPED_TRACE(nvmatrix::concat(cases, " cases of ", image));
    const BatchNorm norm{image, 0.01, 0.75, Statistics::kOfBatchAndStored};
    const DType real = real_dtype(dtype());
    Grid values = random_grid(image.size(), cases, dtype());
    for (double& value : values.values) value = offset == 0 ? value : offset + std::round(value * 2);
    const Grid grads = random_grid(image.size(), cases, dtype());
    const Grid scale_values = random_grid(1, image.channels, real), bias_values = random_grid(1, image.channels, real);
    const Reference want(norm, values, grads, scale_values, bias_values, dtype());
    const auto row = [&](double value, Index rows = 1) {
      return upload(context(), Grid(rows, image.channels, value), real);
    };
    const NVMatrix x = upload(context(), values, dtype()), dy = upload(context(), grads, dtype());
    const NVMatrix scales = upload(context(), scale_values, real), biases = upload(context(), bias_values, real);
    const NVMatrix y = poisoned(context(), x.rows(), cases, dtype()),
                   dx = poisoned(context(), x.rows(), cases, dtype());
    const NVMatrix means = row(2), variances = row(3), moments = row(NAN, 2), scale_grads = row(NAN),
                   bias_grads = row(NAN);
    batch_norm_forward(context(), norm, {x, &scales, biases}, means, variances, nullptr, y, {&moments});
    batch_norm_backward(context(), norm, {x, &scales, biases}, {&moments}, dy,
                        {&dx, nullptr, &scale_grads, &bias_grads});
    EXPECT_TRUE(matches(context(), y, want.y));
    EXPECT_TRUE(matches(context(), dx, want.dx));
    EXPECT_TRUE(matches(context(), means, want.means));
    EXPECT_TRUE(matches(context(), variances, want.variances));
    EXPECT_TRUE(matches(context(), scale_grads, want.scale_grads));
    EXPECT_TRUE(matches(context(), bias_grads, want.bias_grads));
    if (dtype() != DType::kBFloat16) return;
    for (const NVMatrix* result : {&y, &dx}) {  // the planner counts on it
      const NVMatrix padded = NVMatrix::place(result->bytes(), x.rows(), x.stride(), dtype(), device());
      EXPECT_TRUE(matches(context(), padded.slice_cols(cases, x.stride()), Grid(x.rows(), x.stride() - cases, 0.0)));
    }
  }
};

const std::vector<Target> kTargets = {{Backend::kCpu, DType::kFloat32},
                                      {Backend::kCpu, DType::kBFloat16},
                                      {Backend::kCpu, DType::kFloat64},
                                      {Backend::kAuto, DType::kFloat32},
                                      {Backend::kAuto, DType::kBFloat16}};
RUN_ON(BatchNormOp, kTargets);

TEST_P(BatchNormOp, EveryRaggedBatchAndChannelCount) {
  for (const int cases : {1, 7, 31, 33, 129}) {
    for (const int channels : {1, 5, 33}) check(cases, {channels, 5, 9});
  }
}

TEST_P(BatchNormOp, SmallFlatInputsAndLargeMeans) {
  check(1, {3, 1, 1});
  check(9, {300, 1, 1});
  check(33, {2, 5, 9}, 200);
}

TEST_P(BatchNormOp, ASliceOfColumnsIsRefused) {
  const NVMatrix x = poisoned(context(), 3, 32, dtype()), row = poisoned(context(), 1, 3, real_dtype(dtype()));
  const NVMatrix part = x.slice_cols(0, 16);
  EXPECT_ERROR(OperandError, batch_norm_forward(context(), {{3, 1, 1}}, {part, nullptr, row}, row, row, nullptr, part),
               "x cannot be a slice of columns");
}

TEST_P(BatchNormOp, SmallChannelsThatAClusterHolds) {
  check(13, {3, 31, 33});
  check(57, {2, 30, 31});
}

TEST_P(BatchNormOp, ChannelsOfManyChunksAndBeyondWhatTheGpuCanHold) {
  if (!device().is_gpu()) return check(65, {3, 20, 21});
  check(65, {90, 40, 41});
  check(65, {40, 60, 61});
  check(260, {1, 230, 230});
}

}  // namespace
}  // namespace cudaconv
