// Cross-map normalisation, neurons and dropout.
#include <algorithm>
#include <cmath>

#include "cudaconv/cross_map_norm.h"
#include "cudaconv/dropout.h"
#include "cudaconv/neuron.h"
#include "nvmatrix/copy.h"
#include "tests/support/grid.h"

namespace cudaconv {
namespace {

using namespace support;

struct NormReference {
  NormReference(const CrossMapNorm& norm, const Grid& x, const Grid& dy) : y(x.rows, x.cols), dx(x.rows, x.cols) {
    const Index pixels = norm.image.pixels();
    for (Index i = 0; i < x.rows * x.cols; ++i) {
      const Index row = i / x.cols, n = i % x.cols, channel = row / pixels;
      const Index start = norm.blocked ? channel / norm.size * norm.size : channel - norm.size / 2;
      std::vector<Index> window;
      for (Index c = std::max<Index>(start, 0); c < std::min<Index>(start + norm.size, norm.image.channels); ++c)
        window.push_back(c * pixels + row % pixels);
      double d = norm.min_div;
      for (const Index j : window) d += norm.scale * x(j, n) * x(j, n);
      y.add(row, n, x(row, n) * std::pow(d, -norm.power));
      dx.add(row, n, dy(row, n) * std::pow(d, -norm.power));
      for (const Index j : window)
        dx.add(j, n, -2 * norm.scale * norm.power * x(j, n) * dy(row, n) * y.values(row, n) / d);
    }
  }

  Expected y, dx;
};

class Pointwise : public OnTarget {
 protected:
  NVMatrix matrix(const Grid& grid) { return upload(context(), grid, dtype()); }
  NVMatrix blank(const Grid& like) { return poisoned(context(), like.rows, like.cols, dtype()); }

  void check_norm(int cases, const CrossMapNorm& norm) {
    SCOPED_TRACE(nvmatrix::concat(cases, " cases of ", norm.image, ", size ", norm.size));
    const Grid x = random_grid(norm.image.size(), cases, dtype()), dy = random_grid(norm.image.size(), cases, dtype());
    const NormReference want(norm, x, dy);
    const NVMatrix y = blank(x), dx = blank(x);
    cross_map_norm_forward(context(), norm, matrix(x), y);
    cross_map_norm_backward(context(), norm, matrix(x), matrix(dy), dx);
    // The power is good to a few roundings of a float. In bfloat16 only the stored ratio's rounding counts.
    const int roundings = dtype() == DType::kBFloat16 ? 1 : 8;
    EXPECT_TRUE(matches(context(), y, want.y, roundings));
    EXPECT_TRUE(matches(context(), dx, want.dx, roundings));
  }

  Grid dropped(Index step, Index cases, Index first_case = 0) {
    const StepState state{.seed = 5, .step = step};
    const NVMatrix on_device = nvmatrix::clone(context(), nvmatrix::bytes_of(&state));
    const Grid ones(200, cases, 1.0);
    const NVMatrix y = blank(ones);
    dropout(context(), matrix(ones), 0.25, 4, {static_cast<const StepState*>(on_device.bytes()), 0, first_case}, y);
    return download(context(), y);
  }
};
RUN_ON(Pointwise, kEveryTypeOnEveryDevice);

TEST_P(Pointwise, NormOnEveryRaggedBatchAndChannelCount) {
  for (const int cases : {1, 31, 33, 129}) {
    for (const int channels : {1, 5, 17, 33})
      check_norm(cases, {.image = {channels, 5, 9}, .size = 5, .scale = 0.3, .power = 0.75, .min_div = 2});
  }
}

class PooledNorm : public Pointwise {
 protected:
  void check(ImageShape image, int size, Extent outputs, int start, int cases) {
    const CrossMapNorm norm{.image = image, .size = size, .scale = 0.5, .power = 0.75};
    const PoolShape pool{PoolKind::kMax, image, outputs, {3, 3}, {2, 2}, {start, start}};
    const Grid values = random_grid(norm.image.size(), cases, dtype()),
               grads = random_grid(pool.output().size(), cases, dtype());
    const NVMatrix x = matrix(values), dy = matrix(grads), between = blank(values);
    const NVMatrix want_y = blank(grads), y = blank(grads), want_dx = blank(values), dx = blank(values);
    const NVMatrix want_argmax(y.rows(), cases, DType::kUInt8, device()),
        argmax(y.rows(), cases, DType::kUInt8, device());
    cross_map_norm_forward(context(), norm, x, between);
    pool_forward(context(), pool, between, want_y, &want_argmax);
    pool_backward(context(), pool, dy, &want_argmax, between);
    cross_map_norm_backward(context(), norm, x, between, want_dx);
    norm_pool_forward(context(), norm, pool, x, y, &argmax);
    norm_pool_backward(context(), norm, pool, x, dy, argmax, dx);
    EXPECT_TRUE(matches(context(), y, download(context(), want_y)));
    EXPECT_TRUE(matches(context(), argmax, download(context(), want_argmax)));
    EXPECT_TRUE(matches(context(), dx, download(context(), want_dx)));
  }
};

const std::vector<Target> kBFloat16OnTheGpu = {{Backend::kAuto, DType::kBFloat16}};
RUN_ON(PooledNorm, kBFloat16OnTheGpu);

TEST_P(PooledNorm, SmallOnesGiveTheBitsOfTheSeparateOperations) {
  check({21, 6, 9}, 5, {3, 5}, 0, 33);
  check({140, 6, 9}, 4, {3, 5}, -1, 33);
  check({1, 6, 9}, 9, {3, 5}, -2, 33);
  check({11, 8, 9}, 9, {2, 3}, 1, 9);  // no window is over the edges
}

TEST_P(PooledNorm, SmallChannelCountsOnLargeImagesTakeRunsOfWindows) {
  check({5, 45, 61}, 5, {23, 31}, -1, 67);
  check({3, 58, 41}, 2, {29, 20}, 0, 130);
}

TEST_P(Pointwise, SmallNormsWithEvenBlockedAndWideWindows) {
  for (const int channels : {3, 9, 43, 130, 300, 600})
    check_norm(9, {.image = {channels, 2, 3}, .size = 9, .scale = 0.5, .power = 0.75});
  check_norm(9, {.image = {7, 2, 3}, .size = 4, .scale = 0.5, .power = 0.6});
  check_norm(9, {.image = {7, 2, 3}, .size = 3, .blocked = true, .scale = 0.5, .power = 0.75});
  check_norm(9, {.image = {3, 2, 3}, .size = 9, .scale = 0.5, .power = 0});
}

TEST_P(Pointwise, SmallNeuronsHaveKnownValuesAndGradients) {
  using enum Neuron::Kind;
  struct Known {
    Neuron neuron;
    double x, value, gradient;
  };
  const std::vector<Known> table = {{{kIdent}, -3, -3, 1},
                                    {{kLogistic}, 1, 0.7310585786300049, 0.19661193324148185},
                                    {{kRelu}, 2, 2, 1},
                                    {{kRelu}, -2, 0, 0},
                                    {{kBoundedRelu, 1.3}, 2, 1.3, 0},
                                    {{kBoundedRelu, 6}, 2, 2, 1},
                                    {{kSoftRelu}, 1, 1.3132616875182228, 0.7310585786300049},
                                    {{kSoftRelu}, 5, 5, 1},
                                    {{kAbs}, 0, 0, -1},
                                    {{kAbs}, -2, 2, -1},
                                    {{kSquare}, -3, 9, -6},
                                    {{kSqrt}, 4, 2, 0.25},
                                    {{kTanh, 2, 0.5}, 1, 0.9242343145200195, 0.7864477329659274},
                                    {{kLinear, 2, 3}, 4, 11, 2},
                                    {{kLog, 1}, 3, 1.3862943611198906, 0.25},
                                    {{kDoubleRelu, 2}, 1, 0.07576568547998048, 0.21355226703407257}};
  const double tolerance = (dtype() == DType::kBFloat16 ? 1 : 8) * unit_roundoff(dtype());
  for (const auto& [neuron, x, value, gradient] : table) {
    SCOPED_TRACE(nvmatrix::concat("kind ", static_cast<int>(neuron.kind), " at ", x));
    const Grid inputs(2, 9, x);
    const NVMatrix y = blank(inputs), dx = blank(inputs);
    neuron_forward(context(), neuron, matrix(inputs), y);
    neuron_backward(context(), neuron, neuron.gradient_needs_input() ? matrix(inputs) : y.view(),
                    matrix(Grid(2, 9, 2.0)), dx);
    EXPECT_TRUE(matches(context(), y, Grid(2, 9, value), tolerance));
    EXPECT_TRUE(matches(context(), dx, Grid(2, 9, 2 * gradient), 2 * tolerance));
  }
}

// They take a series for the exponential, which has a range of its own.
TEST(CpuNeurons, SmoothOnesInFloat32FollowFloat64FarOutAndShowNan) {
  using enum Neuron::Kind;
  Context context(Device::cpu());
  Grid inputs(81, 101, 0.0);
  for (Index i = 0; i < std::ssize(inputs.values); ++i) inputs.values[i] = static_cast<double>(i - 4096) / 32;
  inputs.values.back() = std::nan("");
  for (const Neuron::Kind kind : {kSilu, kGelu, kGeluTanh, kMish}) {
    const auto results = [&](DType dtype) {
      const NVMatrix x = upload(context, inputs, dtype), y = poisoned(context, x.rows(), x.cols(), dtype);
      const NVMatrix grads = upload(context, Grid(x.rows(), x.cols(), 1.0), dtype);
      neuron_forward(context, {kind}, x, y);
      neuron_backward(context, {kind}, x, grads, grads);
      return std::array{download(context, y).values, download(context, grads).values};
    };
    const auto got = results(DType::kFloat32), want = results(DType::kFloat64);
    for (const int pass : {0, 1}) {
      EXPECT_TRUE(std::isnan(got.at(pass).back()));
      for (std::size_t i = 0; i + 1 < inputs.values.size(); ++i) {
        const double tolerance = 8 * unit_roundoff(DType::kFloat32) * (1 + std::abs(inputs.values[i]));
        ASSERT_NEAR(got.at(pass)[i], want.at(pass)[i], tolerance)
            << "kind " << static_cast<int>(kind) << ", pass " << pass << ", at " << inputs.values[i];
      }
    }
  }
}

TEST_P(Pointwise, SmallReluShowsNan) {
  const NVMatrix y = matrix(Grid(1, 1, 0.0));
  neuron_forward(context(), {Neuron::Kind::kRelu}, matrix(Grid(1, 1, std::nan(""))), y);
  EXPECT_TRUE(matches(context(), y, Grid(1, 1, std::nan(""))));
}

TEST_P(Pointwise, SmallDropoutKeepsItsShareAndDependsOnStepAndCase) {
  const Grid mask = dropped(3, 101);
  EXPECT_NEAR(std::ranges::count(mask.values, 4.0), 0.25 * 200 * 101, 250);
  EXPECT_EQ(std::ranges::count(mask.values, 4.0) + std::ranges::count(mask.values, 0.0), 200 * 101);
  EXPECT_NE(dropped(4, 101).values, mask.values);
  EXPECT_TRUE(matches(context(), matrix(mask).slice_cols(7, 20), dropped(3, 13, 7)));
}

}  // namespace
}  // namespace cudaconv
