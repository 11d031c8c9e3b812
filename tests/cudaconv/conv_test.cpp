// Every pass of every back end, element by element against the formula in conv.h.
#include "cudaconv/conv.h"

#include <cmath>
#include <numeric>
#include <random>

#include "cudaconv/dense_layouts.h"
#include "cudaconv/flip_weights.h"
#include "cudaconv/sm80/tiles.h"
#include "cudaconv/sm90/fprop_plan.h"
#include "cudaconv/sm90/wgrad_plan.h"
#include "nvmatrix/copy.h"
#include "tests/support/grid.h"

namespace cudaconv {
namespace {

using namespace support;

struct Problem {
  int cases;
  ConvShape shape;
};

std::ostream& operator<<(std::ostream& out, const Problem& p) {
  return out << p.cases << " cases, " << p.shape.input << " to " << p.shape.output << ", kernel " << p.shape.kernel
             << ", stride " << p.shape.stride << ", padding " << p.shape.padding << ", dilation " << p.shape.dilation
             << ", groups " << p.shape.groups << (p.shape.local ? ", local" : "");
}

Problem problem(int cases, ImageShape input, int filters, Extent kernel, Extent stride, Extent padding,
                int groups = 1) {
  const auto height = static_cast<int>(window_count(input.height + 2 * padding.y, kernel.y, stride.y, true));
  const auto width = static_cast<int>(window_count(input.width + 2 * padding.x, kernel.x, stride.x, true));
  return {cases, {input, {filters, height, width}, kernel, stride, padding, groups}};
}

Problem dilated(int cases, ImageShape input, int filters, Extent kernel, Extent stride, Extent padding, Extent dilation,
                int groups = 1) {
  const Extent window{(kernel.y - 1) * dilation.y + 1, (kernel.x - 1) * dilation.x + 1};
  Problem p = problem(cases, input, filters, window, stride, padding, groups);
  p.shape.kernel = kernel;
  p.shape.dilation = dilation;
  return p;
}

Problem as_local(Problem p) {
  p.shape.local = true;
  return p;
}

// Calls visit(input row, weight row, filter, output row) for each product of the forward pass.
template <class Visit>
void for_each_product(const ConvShape& s, const Visit& visit) {
  for (Index out = 0; out < s.output.size(); ++out) {
    const Index filter = out / s.output.pixels();
    const Index pixel = out % s.output.pixels();
    for (Index tap = 0; tap < s.bank_rows(); ++tap) {
      const Index channel = filter / s.group_filters() * s.group_channels() + tap / s.kernel.area();
      const Index y = pixel / s.output.width * s.stride.y - s.padding.y + tap / s.kernel.x % s.kernel.y * s.dilation.y;
      const Index x = pixel % s.output.width * s.stride.x - s.padding.x + tap % s.kernel.x * s.dilation.x;
      if (y < 0 || y >= s.input.height || x < 0 || x >= s.input.width) continue;
      visit((channel * s.input.height + y) * s.input.width + x, (s.local ? pixel * s.bank_rows() : 0) + tap, filter,
            out);
    }
  }
}

struct Reference {
  Reference(const Problem& p, DType dtype)
      : x(random_grid(p.shape.input.size(), p.cases, dtype)),
        weights(random_grid(p.shape.weight_rows(), p.shape.output.channels, dtype)),
        bias(random_grid(1, p.shape.local ? p.shape.output.size() : p.shape.output.channels, dtype)),
        dy(random_grid(p.shape.output.size(), p.cases, dtype)),
        y(dy.rows, p.cases),
        dx(x.rows, p.cases),
        dw(weights.rows, weights.cols),
        db(1, bias.cols) {
    for (Index i = 0; i < dy.rows * p.cases; ++i) {
      const Index owner = i / p.cases / (dy.rows / bias.cols);
      y.add(i / p.cases, i % p.cases, bias(0, owner));
      db.add(0, owner, dy.values[i]);
    }
    for_each_product(p.shape, [&](Index in, Index row, Index filter, Index out) {
      for (Index n = 0; n < p.cases; ++n) {
        y.add(out, n, x(in, n) * weights(row, filter));
        dx.add(in, n, dy(out, n) * weights(row, filter));
        dw.add(row, filter, x(in, n) * dy(out, n));
      }
    });
  }

  Grid x, weights, bias, dy;
  Expected y, dx, dw, db;
};

class Conv : public OnTarget {
 protected:
  NVMatrix matrix(const Grid& grid) { return upload(context(), grid, dtype()); }
  static DType real() { return real_dtype(dtype()); }
  static ConvOptions options(std::optional<int> tile = std::nullopt) { return {GetParam().backend, tile}; }

  // The back end's own choice, and each of its tile shapes. `sm90_plans` lists those of sm90.
  template <class Plans>
  static std::vector<std::optional<int>> tiles(const Plans& sm90_plans) {
    std::vector<std::optional<int>> result = {std::nullopt};
    const Backend backend = GetParam().backend;
    Index count = backend == Backend::kSm80 ? std::ssize(sm80::kTiles) : 0;
    if (backend == Backend::kSm90) count = std::ssize(sm90_plans(nvmatrix::gpu_info(device()).multiprocessors));
    for (int i = 0; i < count; i += tile_step(backend)) result.emplace_back(i);
    return result;
  }

  static auto image_tiles(const FpropProblem& problem, sm90::FpropFreedom freedom = {}) {
    if (problem.shape.is_depthwise()) return std::vector<std::optional<int>>{std::nullopt};
    auto all = tiles([&](int multiprocessors) { return sm90::fprop_plans(problem, freedom, multiprocessors); });
    if (problem.packs_channels && GetParam().backend == Backend::kSm80) {
      const bool has_clusters = nvmatrix::gpu_info(device()).capability == 90;
      all.resize(1 + gathering_tiles(problem, has_clusters ? GatheringTile::kMostParts : 1).size());
      std::iota(all.begin() + 1, all.end(), 0);
    }
    return all;
  }

  static auto weight_tiles(const Problem& p) {
    if (p.shape.is_depthwise()) return std::vector<std::optional<int>>{std::nullopt};
    return tiles([&](int multiprocessors) { return sm90::wgrad_plans(p.shape, p.cases, true, multiprocessors); });
  }

  void check(const Problem& p) {
    SCOPED_TRACE(nvmatrix::concat(p));
    const Reference want(p, dtype());
    const NVMatrix x = matrix(want.x), weights = matrix(want.weights), dy = matrix(want.dy);
    const NVMatrix bias = upload(context(), want.bias, real());
    const auto check_pass = [&](const char* pass, const auto& tiles, const Expected& right, DType type, auto run) {
      for (const auto tile : tiles) {
        const NVMatrix result = poisoned(context(), right.values.rows, right.values.cols, type);
        context().counters().clear();
        run(result, options(tile));
        ASSERT_TRUE(matches(context(), result, right)) << pass << ", tile " << tile.value_or(-1);
        // Only some depthwise kernels have both readers.
        if (p.shape.is_depthwise())
          std::erase_if(context().counters(), [](const auto& each) { return each.first.starts_with("read."); });
        ASSERT_EQ(context().counters(), expected_counters(p.shape, pass));
      }
    };
    check_pass("forward", image_tiles({p.shape, p.cases}), want.y, dtype(), [&](const NVMatrix& y, ConvOptions how) {
      conv_forward(context(), p.shape, x, weights, &bias, y, how);
    });
    check_pass("input_grad", image_tiles({p.shape, p.cases, true}), want.dx, dtype(),
               [&](const NVMatrix& dx, ConvOptions how) { conv_input_grad(context(), p.shape, dy, weights, dx, how); });
    check_pass("weight_grad", weight_tiles(p), want.dw, real(), [&](const NVMatrix& dw, ConvOptions how) {
      conv_weight_grad(context(), p.shape, x, dy, dw, false, how);
    });
    if (!can_sum_biases(GetParam().backend, p.shape)) return;
    check_pass("weight_grad", weight_tiles(p), want.db, real(), [&](const NVMatrix& db, ConvOptions how) {
      const NVMatrix dw = poisoned(context(), weights.rows(), weights.cols(), real());
      conv_weight_and_bias_grad(context(), p.shape, x, dy, dw, db, false, how);
      EXPECT_TRUE(matches(context(), dw, want.dw));
    });
  }

  void check_epilogues(const Problem& p) {
    SCOPED_TRACE(nvmatrix::concat(p));
    Reference want(p, dtype());
    const NVMatrix bias = upload(context(), want.bias, real());
    const NVMatrix y = matrix(want.dy), dx = matrix(want.x), mask = matrix(want.x);
    const NVMatrix dw = upload(context(), want.weights, real());
    conv_forward(context(), p.shape, matrix(want.x), matrix(want.weights), &bias,
                 {y, {.accumulate = true, .rectify = true}}, options());
    conv_input_grad(context(), p.shape, matrix(want.dy), matrix(want.weights), {dx, {.gate = &mask}}, options());
    conv_weight_grad(context(), p.shape, matrix(want.x), matrix(want.dy), dw, true, options());
    const NVMatrix both = matrix(want.x);
    conv_input_grad(context(), p.shape, matrix(want.dy), matrix(want.weights),
                    {both, {.accumulate = true, .gate = &mask}}, options());
    for (Index i = 0; i < y.size(); ++i) {
      want.y.add(i / p.cases, i % p.cases, want.dy.values[i]);
      want.y.values.values[i] = std::max(want.y.values.values[i], 0.0);
    }
    for (Index i = 0; i < dx.size(); ++i) want.dx.values.values[i] *= want.x.values[i] > 0 ? 1 : 0;
    for (Index i = 0; i < dw.size(); ++i) want.dw.add(i / dw.cols(), i % dw.cols(), want.weights.values[i]);
    EXPECT_TRUE(matches(context(), y, want.y, 1));  // tensor cores round before they add the old value
    EXPECT_TRUE(matches(context(), dx, want.dx));
    EXPECT_TRUE(matches(context(), dw, want.dw));
    for (Index i = 0; i < dx.size(); ++i) want.dx.add(i / p.cases, i % p.cases, std::max(want.x.values[i], 0.0));
    EXPECT_TRUE(matches(context(), both, want.dx, 1));
  }

  void check_biases_for_each_output(const Problem& p) {
    Reference want(p, dtype());
    const Grid bias = random_grid(1, p.shape.output.size(), dtype());
    for (Index i = 0; i < bias.cols * p.cases; ++i) {
      want.y.add(i / p.cases, i % p.cases, bias(0, i / p.cases) - want.bias(0, i / p.cases / p.shape.output.pixels()));
    }
    const NVMatrix biases = upload(context(), bias, real());
    for (const auto tile : image_tiles({p.shape, p.cases}, {false, false})) {
      const NVMatrix y = poisoned(context(), bias.cols, p.cases, dtype());
      conv_forward(context(), p.shape, matrix(want.x), matrix(want.weights), &biases, y, options(tile));
      ASSERT_TRUE(matches(context(), y, want.y)) << "tile " << tile.value_or(-1);
    }
  }

  static nvmatrix::Counters expected_counters(const ConvShape& shape, const char* pass) {
    if (shape.is_depthwise()) return {{nvmatrix::concat("conv.", pass, ".depthwise"), 1}};
    nvmatrix::Counters counters;
    counters[nvmatrix::concat(shape.local ? "local." : "conv.", pass, '.', name_of(GetParam().backend))] = 1;
    if (GetParam().read_path == ReadPath::kTexture) counters["read.texture"] = 1;
    if (GetParam().read_path == ReadPath::kRestrict) counters["read.restrict"] = 1;
    return counters;
  }
};

const std::vector<Target> kBackends = {{Backend::kCpu, DType::kFloat64},
                                       {Backend::kCpu, DType::kFloat32},
                                       {Backend::kCpu, DType::kBFloat16},
                                       {Backend::kSimt, DType::kFloat32, ReadPath::kTexture},
                                       {Backend::kSimt, DType::kFloat32, ReadPath::kRestrict},
                                       {Backend::kSimt, DType::kBFloat16, ReadPath::kTexture},
                                       {Backend::kSimt, DType::kBFloat16, ReadPath::kRestrict},
                                       {Backend::kSm80, DType::kBFloat16},
                                       {Backend::kSm90, DType::kBFloat16}};
RUN_ON(Conv, kBackends);

TEST_P(Conv, EveryRaggedBatchChannelAndFilterCount) {
  for (const int cases : {1, 31, 33, 129}) {
    for (const int channels : {1, 5, 17, 33}) {
      for (const int filters : {1, 5, 17, 33}) check(problem(cases, {channels, 5, 9}, filters, {3, 3}, {1, 1}, {1, 1}));
    }
  }
}

TEST_P(Conv, SmallDilatedLayers) {
  check(dilated(33, {17, 7, 9}, 5, {3, 3}, {1, 1}, {2, 2}, {2, 2}));
  check(dilated(8, {3, 9, 11}, 17, {3, 3}, {2, 2}, {2, 3}, {2, 3}));
  check(dilated(16, {6, 13, 14}, 4, {2, 4}, {4, 3}, {1, 0}, {6, 2}, 2));
  check(dilated(5, {5, 4, 5}, 3, {3, 3}, {1, 1}, {6, 12}, {6, 12}));  // most taps meet only the padding
  check(dilated(9, {4, 8, 9}, 4, {3, 3}, {1, 1}, {2, 2}, {2, 2}, 4));
  check(dilated(9, {3, 9, 8}, 6, {3, 2}, {2, 3}, {1, 2}, {3, 2}, 3));
}

TEST_P(Conv, SmallRaggedLocalLayers) {
  check(as_local(problem(1, {33, 5, 9}, 5, {3, 3}, {1, 1}, {1, 1})));
  check(as_local(problem(31, {17, 5, 9}, 1, {3, 3}, {2, 2}, {1, 1})));
  check(as_local(problem(33, {1, 5, 9}, 33, {2, 3}, {1, 2}, {0, 2})));
  check(as_local(problem(129, {5, 5, 9}, 17, {3, 3}, {1, 1}, {0, 0})));
}

TEST_P(Conv, SmallStridesAndPadding) {
  check(problem(33, {5, 5, 9}, 17, {3, 3}, {2, 2}, {1, 1}));
  check(problem(31, {17, 5, 9}, 5, {2, 4}, {2, 3}, {0, 1}));  // the last windows overhang
  check(problem(9, {5, 5, 9}, 5, {1, 1}, {3, 3}, {0, 0}));    // some pixels are in no window
  check(problem(9, {33, 5, 9}, 5, {2, 2}, {1, 1}, {3, 3}));   // some windows are all padding
  check(problem(9, {2, 5, 9}, 3, {3, 3}, {7, 11}, {2, 2}));   // the stride exceeds the image
  check(problem(65, {3, 5, 9}, 5, {5, 9}, {1, 1}, {0, 0}));   // one output pixel
}

TEST_P(Conv, SmallGroups) {
  check(problem(33, {32, 5, 9}, 32, {3, 3}, {1, 1}, {1, 1}, 2));
  check(problem(31, {15, 5, 9}, 51, {3, 3}, {2, 1}, {1, 0}, 3));  // groups start inside a pack of filters
  check(problem(9, {5, 5, 9}, 5, {3, 3}, {1, 1}, {1, 1}, 5));     // depthwise
  check(problem(33, {3, 5, 9}, 6, {2, 3}, {2, 2}, {1, 2}, 3));    // with two filters for each channel
  check(problem(5, {4, 3, 4}, 126, {2, 2}, {1, 1}, {0, 0}, 2));   // which pushes a group into a second tile
  check(as_local(problem(33, {10, 5, 9}, 34, {2, 2}, {2, 2}, {1, 1}, 2)));
}

TEST_P(Conv, SmallDepthwiseFiltersOfEverySizeAndPadding) {
  for (const auto& [side, stride] : {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}}) {
    const auto check_on = [&](int cases, ImageShape input, Extent padding) {
      check(problem(cases, input, input.channels, {side, side}, {stride, stride}, padding, input.channels));
    };
    check_on(35, {3, 7, 10}, {side / 2, side / 2});
    check_on(2, {2, 90, 7}, {0, 1});           // in several segments
    check_on(9, {2, 1, 2}, {side + 2, side});  // some windows lie wholly in the padding
  }
}

TEST_P(Conv, SmallDepthwiseFiltersThatAreNotSquare) {
  check(problem(70, {3, 17, 21}, 3, {7, 9}, {1, 1}, {3, 4}, 3));
  check(problem(13, {5, 6, 19}, 5, {1, 7}, {1, 1}, {0, 3}, 5));
  check(problem(33, {2, 31, 5}, 2, {4, 2}, {1, 1}, {1, 0}, 2));
}

TEST_P(Conv, FirstLayers) {
  check(problem(128, {3, 12, 12}, 64, {5, 5}, {1, 1}, {2, 2}));
  check(problem(70, {3, 28, 32}, 24, {11, 11}, {4, 4}, {0, 0}));
  check(problem(64, {3, 17, 16}, 20, {7, 7}, {2, 2}, {3, 3}));
  check(problem(3, {1, 2, 80}, 3, {1, 70}, {1, 1}, {0, 0}));  // a row of taps exceeds a box
}

TEST_P(Conv, LayersOfManyTiles) {
  check(problem(130, {70, 4, 5}, 140, {3, 3}, {1, 1}, {1, 1}));
  check(problem(200, {2, 30, 31}, 3, {3, 3}, {2, 2}, {1, 1}));  // more tiles than multiprocessors
  check(problem(17, {140, 6, 6}, 70, {1, 1}, {1, 1}, {0, 0}));
  check(as_local(problem(128, {64, 3, 3}, 32, {3, 3}, {1, 1}, {1, 1})));
}

TEST_P(Conv, RowsOfManyTaps) {
  check(problem(48, {40, 3, 23}, 72, {2, 5}, {1, 1}, {1, 2}));
  check(problem(16, {24, 2, 37}, 200, {1, 4}, {1, 1}, {0, 0}));
  check(problem(64, {16, 3, 20}, 8, {2, 7}, {2, 1}, {0, 3}));
  check(problem(8, {264, 7, 7}, 136, {3, 3}, {1, 1}, {1, 1}));  // blocks are left over for a last part
}

// Whole packs, but not whole lines: on sm90 the pixels of a row then merge.
TEST_P(Conv, SmallMinibatchesOfWholePacks) {
  check(problem(8, {20, 6, 11}, 70, {3, 3}, {1, 1}, {1, 1}));
  check(problem(24, {34, 5, 7}, 18, {1, 1}, {1, 1}, {0, 0}, 2));
  check(problem(16, {3, 9, 10}, 9, {4, 2}, {2, 1}, {1, 3}));
  check(problem(40, {9, 4, 3}, 5, {1, 1}, {1, 1}, {1, 2}));
  check(dilated(8, {17, 7, 19}, 5, {2, 3}, {1, 1}, {0, 1}, {1, 4}));
  check(dilated(8, {5, 9, 9}, 5, {3, 2}, {1, 1}, {2, 0}, {2, 1}));
}

TEST_P(Conv, SmallBiasesForEachOutput) {
  check_biases_for_each_output(problem(33, {5, 5, 9}, 17, {3, 3}, {1, 1}, {1, 1}));
}

class CpuConv : public Conv {};
const std::vector<Target> kCpuTypes = {{Backend::kCpu, DType::kFloat64}, {Backend::kCpu, DType::kFloat32}};
RUN_ON(CpuConv, kCpuTypes);

// Taps are turned into runs of values there, by arithmetic on all of these at once.
TEST_P(CpuConv, RandomGeometries) {
  std::mt19937 random;  // NOLINT(*-random-generator-seed)
  const auto from = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int i = 0; i < 600; ++i) {
    const int groups = from(1, 3), channels = groups * from(1, 2), filters = groups * from(1, 2), cases = from(1, 9);
    const ImageShape input{channels, from(1, 9), from(1, 9)};
    const auto extent = [&](int least, int most) {
      return i % 8 == 0 ? Extent{least, least} : Extent{from(least, most), from(least, most)};
    };
    const Extent kernel = extent(1, 4), stride = extent(1, 4), padding = extent(0, 5), dilation = extent(1, 3);
    const Problem p = dilated(cases, input, filters, kernel, stride, padding, dilation, groups);
    if (p.shape.output.size() == 0) continue;
    check(p);
    check_epilogues(p);
    check_biases_for_each_output(p);
  }
}

class TensorCoreConv : public Conv {};
const std::vector<Target> kTensorCores = {{Backend::kSm80, DType::kBFloat16}, {Backend::kSm90, DType::kBFloat16}};
RUN_ON(TensorCoreConv, kTensorCores);

// Their depths are split over 1, 2 and 4 warps, and over 1, 2, 4 and 8 blocks.
TEST_P(TensorCoreConv, SmallMinibatchesSplitTheirDepth) {
  for (const int cases : {1, 2, 3, 4}) {
    check(problem(cases, {3, 13, 9}, 70, {3, 3}, {2, 2}, {1, 1}));
    check(problem(cases, {70, 3, 5}, 9, {1, 1}, {1, 1}, {0, 0}));
    check(problem(cases, {45, 5, 7}, 33, {3, 3}, {1, 1}, {1, 1}, 3));
    check(dilated(cases, {32, 9, 8}, 16, {3, 2}, {2, 3}, {2, 1}, {2, 2}, 2));
    check(problem(cases, {30, 6, 7}, 60, {3, 3}, {1, 1}, {0, 2}));
    check(problem(cases, {40, 3, 3}, 12, {3, 3}, {2, 2}, {1, 1}));
    check(problem(cases, {120, 2, 3}, 100, {3, 3}, {1, 1}, {1, 1}));
    check(problem(cases, {90, 3, 4}, 10, {5, 5}, {1, 1}, {2, 2}));
  }
}

TEST_P(TensorCoreConv, SmallMinibatchesInChannelPacks) {
  for (const Problem& p :
       {problem(1, {3, 21, 19}, 72, {7, 7}, {2, 2}, {3, 3}), problem(3, {136, 5, 9}, 136, {3, 3}, {1, 1}, {1, 1}),
        problem(2, {48, 7, 6}, 16, {3, 2}, {2, 3}, {0, 1}, 2),
        dilated(7, {24, 9, 8}, 8, {2, 3}, {2, 1}, {2, 1}, {2, 3}), problem(1, {16, 5, 5}, 24, {1, 1}, {2, 2}, {0, 0}),
        problem(5, {24, 9, 7}, 24, {5, 3}, {2, 1}, {2, 1}, 24)}) {
    const Reference want(p, dtype());
    const NVMatrix weights = matrix(want.weights), bias = upload(context(), want.bias, real());
    for (const bool backward : {false, true}) {
      if (!can_convolve_channel_packs(p.shape, backward, p.cases)) continue;
      const FpropProblem pass{.shape = p.shape, .cases = p.cases, .backward = backward, .packs_channels = true};
      const auto blank = [&](const ImageShape& image) {
        return poisoned(context(), in_channel_packs(image).size(), Index{p.cases} * kPackedChannels, dtype());
      };
      const NVMatrix packs = blank(pass.source());
      const NVMatrix flipped = poisoned(context(), p.shape.flipped_rows(), p.shape.group_channels(), dtype());
      pack_channels(context(), pass.source(), matrix(backward ? want.dy : want.x), packs);
      if (backward) flip_weights(context(), p.shape, weights, flipped);
      for (const auto tile : image_tiles(pass)) {
        const NVMatrix result = blank(pass.target()),
                       plain = poisoned(context(), pass.target().size(), p.cases, dtype());
        convolve_channel_packs(context(), p.shape, backward, packs, backward ? flipped : weights,
                               backward ? nullptr : &bias, result, {}, options(tile));
        unpack_channels(context(), pass.target(), result, plain);
        ASSERT_TRUE(matches(context(), plain, backward ? want.dx : want.y)) << p << ", tile " << tile.value_or(-1);
      }
    }
  }
}

// In small whole numbers, so that every tile gives the same sums and ties are common.
TEST_P(TensorCoreConv, SmallPoolingInTheConvolutionEqualsPoolingAfterIt) {
  const auto whole = [&](Index rows, Index cols, DType type) {
    Grid grid = random_grid(rows, cols, type);
    for (double& value : grid.values) value = std::round(value);
    return upload(context(), grid, type);
  };
  for (const Problem& p :
       {problem(33, {3, 6, 14}, 70, {3, 3}, {1, 1}, {1, 1}), problem(128, {24, 5, 11}, 17, {3, 3}, {1, 1}, {1, 1}),
        problem(9, {34, 9, 41}, 10, {2, 2}, {2, 2}, {0, 0}, 2)}) {
    const ImageShape& image = p.shape.output;
    const PoolShape pool{PoolKind::kMax, image, {image.height / 2, image.width / 2}, {2, 2}, {2, 2}};
    const NVMatrix x = whole(p.shape.input.size(), p.cases, dtype());
    const NVMatrix weights = whole(p.shape.weight_rows(), image.channels, dtype());
    const NVMatrix bias = whole(1, image.channels, real());
    const auto blank = [&](Index rows, DType type) { return poisoned(context(), rows, p.cases, type); };
    const NVMatrix full = blank(image.size(), dtype()), want = blank(pool.output().size(), dtype());
    const NVMatrix want_argmax = blank(want.rows(), DType::kUInt8);
    conv_forward(context(), p.shape, x, weights, &bias, full, options());
    pool_forward(context(), pool, full, {want, {.rectify = true}}, &want_argmax);
    for (const auto tile : image_tiles({.shape = p.shape, .cases = p.cases, .pooled = true})) {
      const NVMatrix y = blank(want.rows(), dtype()), argmax = blank(want.rows(), DType::kUInt8);
      conv_pool_forward(context(), p.shape, pool, x, weights, &bias, {y, {.rectify = true}}, &argmax, options(tile));
      ASSERT_TRUE(matches(context(), y, download(context(), want))) << p << ", tile " << tile.value_or(-1);
      ASSERT_TRUE(matches(context(), argmax, download(context(), want_argmax))) << p;
    }
  }
}

TEST_P(Conv, SmallEpiloguesAddRectifyAndMask) {
  for (const Problem& p :
       {problem(33, {5, 5, 9}, 17, {3, 3}, {1, 1}, {1, 1}), problem(33, {5, 5, 9}, 5, {7, 7}, {1, 1}, {3, 3}, 5),
        as_local(problem(9, {5, 3, 3}, 5, {2, 2}, {1, 1}, {0, 0}))}) {
    check_epilogues(p);
  }
}

TEST_P(Conv, SmallMisalignedViewsGiveTheSameBitsAndSpareTheirNeighbours) {
  const Problem p = problem(13, {5, 5, 9}, 5, {3, 3}, {1, 1}, {1, 1});
  const Reference want(p, dtype());
  const NVMatrix y = poisoned(context(), want.dy.rows, p.cases, dtype());
  conv_forward(context(), p.shape, matrix(want.x), matrix(want.weights), nullptr, y, options());
  for (const auto& [row, col] : {std::pair{1, 0}, {0, 1}}) {
    const NVMatrix x =
        poisoned(context(), want.x.rows + 1, 16, dtype()).slice(row, row + want.x.rows, col, col + p.cases);
    nvmatrix::copy(context(), matrix(want.x), x);
    const NVMatrix frame = matrix(Grid(y.rows(), 16, 7.0));
    context().counters().clear();
    conv_forward(context(), p.shape, x, matrix(want.weights), nullptr, frame.slice_cols(col, col + p.cases), options());
    EXPECT_TRUE(matches(context(), frame.slice_cols(col, col + p.cases), download(context(), y)));
    EXPECT_TRUE(matches(context(), frame.slice_cols(col + p.cases, 16), Grid(y.rows(), 3 - col, 7.0)));
    EXPECT_EQ(context().counters()["read.restrict"], GetParam().backend == Backend::kSimt ? 1 : 0);
  }
}

TEST(ConvErrors, NameTheOperandAndBothShapes) {
  Context context(Device::cpu());
  const ConvShape shape = problem(4, {3, 5, 9}, 8, {3, 3}, {1, 1}, {1, 1}).shape;
  const NVMatrix x(135, 4), weights(27, 8), y(360, 4);
  EXPECT_ERROR(OperandError, conv_forward(context, shape, x, NVMatrix(8, 27), nullptr, y),
               "the weights must be 27x8 float32 on cpu, but is 8x27");
  EXPECT_ERROR(OperandError, conv_forward(context, shape, x, weights, nullptr, NVMatrix(360, 5)), "y must be 360x4");
  EXPECT_ERROR(OperandError, problem(4, {3, 5, 9}, 8, {3, 3}, {1, 1}, {1, 1}, 2).shape.validate(),
               "2 groups do not divide 3 channels");
  EXPECT_ERROR(nvmatrix::DeviceError, conv_forward(context, shape, x, weights, nullptr, y, {Backend::kSm90}),
               "sm90 cannot run float32 on cpu: it needs a GPU");
}

constexpr int kMultiprocessors = 132;

sm90::FpropPlan forward_plan(const Problem& p) {
  return sm90::choose(sm90::fprop_plans({p.shape, p.cases}, {.gathers = false}, kMultiprocessors), std::nullopt);
}

TEST(Sm90Plans, FirstLayersPackTapsAndWideLayersSlide) {
  const sm90::FpropPlan first = forward_plan(problem(64, {3, 224, 224}, 64, {3, 3}, {1, 1}, {1, 1}));
  EXPECT_EQ(first.box.lines(), 27);
  EXPECT_EQ(first.box.boxes(), 1);
  EXPECT_TRUE(forward_plan(problem(256, {64, 56, 56}, 64, {3, 3}, {1, 1}, {1, 1})).slides);
}

TEST(Sm90Plans, SmallProblemsGetSmallTilesAndSmallBatchesShortSlabs) {
  const sm90::FpropPlan small = forward_plan(problem(64, {256, 4, 4}, 128, {1, 1}, {1, 1}, {0, 0}));
  const sm90::FpropPlan large = forward_plan(problem(32, {256, 56, 56}, 256, {3, 3}, {1, 1}, {1, 1}));
  EXPECT_LE(small.columns(small.width), 64);
  EXPECT_GE(large.columns(large.width), 192);
  EXPECT_EQ(large.slab_cases, 32);
}

TEST(Sm90Plans, AWeightGradientUsesNearlyAllMultiprocessors) {
  for (const int channels : {64, 192, 256, 512}) {
    const Problem p = problem(128, {channels, 28, 28}, channels, {3, 3}, {1, 1}, {1, 1});
    const auto plan = sm90::choose(sm90::wgrad_plans(p.shape, p.cases, true, kMultiprocessors), std::nullopt);
    const double longest = nvmatrix::ceil_div(plan.tiles * plan.parts.full, kMultiprocessors) *
                           nvmatrix::ceil_div(plan.parts.shared_runs, plan.parts.full);
    EXPECT_GT(plan.tiles * plan.parts.runs / longest, 0.9 * kMultiprocessors) << plan;
  }
}

}  // namespace
}  // namespace cudaconv
