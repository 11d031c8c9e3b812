// Both directions, element by element against the formula in batch_norm.h.
#include "cudaconv/batch_norm.h"

#include <cmath>

#include "tests/support/grid.h"

namespace cudaconv {
namespace {

using namespace support;

struct Reference {
  Reference(const BatchNorm& norm, const Grid& x, const Grid& dy, const Grid& scales, const Grid& biases)
      : y(x), dx(x), scale_grads(scales), bias_grads(scales), means(scales), variances(scales) {
    const Index count = norm.image.pixels() * x.cols;
    for (Index c = 0; c < norm.image.channels; ++c) {
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (Index i = c * count; i < (c + 1) * count; ++i) sum += term(i);
        return sum / static_cast<double>(count);
      };
      const double mean = mean_of([&](Index i) { return x.values[i]; });
      const double variance = mean_of([&](Index i) { return std::pow(x.values[i] - mean, 2); });
      const double deviation = std::sqrt(variance + norm.epsilon);
      const auto unit = [&](Index i) { return (x.values[i] - mean) / deviation; };
      const double mean_grad = mean_of([&](Index i) { return dy.values[i]; });
      const double spread_grad = mean_of([&](Index i) { return dy.values[i] * unit(i); });
      for (Index i = c * count; i < (c + 1) * count; ++i) {
        y.values[i] = unit(i) * scales(0, c) + biases(0, c);
        dx.values[i] = scales(0, c) / deviation * (dy.values[i] - mean_grad - unit(i) * spread_grad);
      }
      const auto n = static_cast<double>(count);
      bias_grads(0, c) = mean_grad * n;
      scale_grads(0, c) = spread_grad * n;
      means(0, c) = norm.keep * 2 + (1 - norm.keep) * mean;
      variances(0, c) = norm.keep * 3 + (1 - norm.keep) * variance * n / std::max(n - 1, 1.0);
    }
  }

  Grid y, dx, scale_grads, bias_grads, means, variances;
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
    const Reference want(norm, values, grads, scale_values, bias_values);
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
    // The second term is for sums in double that go one term after another, as the reference's do.
    const double root = std::sqrt(static_cast<double>(image.pixels() * cases));
    const double summing = 200 * unit_roundoff(real) + 20 * root * unit_roundoff(DType::kFloat64);
    const double total = summing * root;
    EXPECT_TRUE(matches(context(), y, want.y, unit_roundoff(dtype()) + summing * (1 + offset / 20)));
    EXPECT_TRUE(matches(context(), dx, want.dx, unit_roundoff(dtype()) + summing));
    EXPECT_TRUE(matches(context(), means, want.means, summing));
    EXPECT_TRUE(matches(context(), variances, want.variances, summing));
    EXPECT_TRUE(matches(context(), scale_grads, want.scale_grads, total));
    EXPECT_TRUE(matches(context(), bias_grads, want.bias_grads, total));
  }
};

const std::vector<Target> kTargets = {{Backend::kCpu, DType::kFloat32},
                                      {Backend::kCpu, DType::kBFloat16},
                                      {Backend::kCpu, DType::kFloat64},
                                      {Backend::kAuto, DType::kFloat32},
                                      {Backend::kAuto, DType::kBFloat16}};
RUN_ON(BatchNormOp, kTargets);

TEST_P(BatchNormOp, EveryRaggedBatchAndChannelCount) {
  for (const int cases : {1, 31, 33, 129}) {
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

TEST_P(BatchNormOp, ChannelsOfManyChunksAndBeyondWhatTheGpuCanHold) {
  if (!device().is_gpu()) return check(65, {3, 20, 21});
  check(65, {90, 40, 41});
  check(260, {1, 230, 230});
}

}  // namespace
}  // namespace cudaconv
