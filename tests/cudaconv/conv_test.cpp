// Every pass of every back end, element by element against the formula in conv.h.
#include "cudaconv/conv.h"

#include "cudaconv/sm90/tiles.h"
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
             << ", stride " << p.shape.stride << ", padding " << p.shape.padding << ", groups " << p.shape.groups
             << (p.shape.local ? ", local" : "");
}

Problem problem(int cases, ImageShape input, int filters, Extent kernel, Extent stride, Extent padding,
                int groups = 1) {
  const auto height = static_cast<int>(window_count(input.height + 2 * padding.y, kernel.y, stride.y, true));
  const auto width = static_cast<int>(window_count(input.width + 2 * padding.x, kernel.x, stride.x, true));
  return {cases, {input, {filters, height, width}, kernel, stride, padding, groups}};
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
      const Index y = pixel / s.output.width * s.stride.y - s.padding.y + tap / s.kernel.x % s.kernel.y;
      const Index x = pixel % s.output.width * s.stride.x - s.padding.x + tap % s.kernel.x;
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
        dw(weights.rows, weights.cols) {
    for (Index i = 0; i < dy.rows * p.cases; ++i)
      y.add(i / p.cases, i % p.cases, bias(0, i / p.cases / (dy.rows / bias.cols)));
    for_each_product(p.shape, [&](Index in, Index row, Index filter, Index out) {
      for (Index n = 0; n < p.cases; ++n) {
        y.add(out, n, x(in, n) * weights(row, filter));
        dx.add(in, n, dy(out, n) * weights(row, filter));
        dw.add(row, filter, x(in, n) * dy(out, n));
      }
    });
  }

  Grid x, weights, bias, dy;
  Expected y, dx, dw;
};

class Conv : public OnTarget {
 protected:
  NVMatrix matrix(const Grid& grid) { return upload(context(), grid, dtype()); }
  static DType real() { return real_dtype(dtype()); }
  static ConvOptions options(std::optional<int> tile = std::nullopt) { return {GetParam().backend, tile}; }

  // The back end's own choice, and each of the back end's tile shapes.
  static std::vector<std::optional<int>> tiles() {
    std::vector<std::optional<int>> result = {std::nullopt};
    const Backend backend = GetParam().backend;
    const Index count = backend == Backend::kSm90 ? std::ssize(sm90::kTiles) : backend == Backend::kSm80 ? 2 : 0;
    for (int i = 0; i < count; ++i) result.emplace_back(i);
    return result;
  }

  void check(const Problem& p) {
    SCOPED_TRACE(nvmatrix::concat(p));
    const Reference want(p, dtype());
    const NVMatrix x = matrix(want.x), weights = matrix(want.weights), dy = matrix(want.dy);
    const NVMatrix bias = upload(context(), want.bias, real());
    for (const auto tile : tiles()) {
      SCOPED_TRACE(nvmatrix::concat("tile ", tile.value_or(-1)));
      const NVMatrix y = poisoned(context(), dy.rows(), p.cases, dtype());
      const NVMatrix dx = poisoned(context(), x.rows(), p.cases, dtype());
      const NVMatrix dw = poisoned(context(), weights.rows(), weights.cols(), real());
      context().counters().clear();
      conv_forward(context(), p.shape, x, weights, &bias, y, options(tile));
      conv_input_grad(context(), p.shape, dy, weights, dx, options(tile));
      conv_weight_grad(context(), p.shape, x, dy, dw, false, options(tile));
      EXPECT_TRUE(matches(context(), y, want.y)) << "forward";
      EXPECT_TRUE(matches(context(), dx, want.dx)) << "input gradient";
      EXPECT_TRUE(matches(context(), dw, want.dw)) << "weight gradient";
      EXPECT_EQ(context().counters(), expected_counters(p.shape));
    }
  }

  static nvmatrix::Counters expected_counters(const ConvShape& shape) {
    nvmatrix::Counters counters;
    for (const char* pass : {"forward", "input_grad", "weight_grad"}) {
      counters[nvmatrix::concat(shape.local ? "local." : "conv.", pass, '.', name_of(GetParam().backend))] = 1;
    }
    if (GetParam().read_path == ReadPath::kTexture) counters["read.texture"] = 3;
    if (GetParam().read_path == ReadPath::kRestrict) counters["read.restrict"] = 3;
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
  check(problem(5, {4, 3, 4}, 126, {2, 2}, {1, 1}, {0, 0}, 2));   // which pushes a group into a second tile
  check(as_local(problem(33, {10, 5, 9}, 34, {2, 2}, {2, 2}, {1, 1}, 2)));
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

TEST_P(Conv, SmallEpiloguesAddRectifyAndGate) {
  for (const Problem& p : {problem(33, {5, 5, 9}, 17, {3, 3}, {1, 1}, {1, 1}),
                           as_local(problem(9, {5, 3, 3}, 5, {2, 2}, {1, 1}, {0, 0}))}) {
    Reference want(p, dtype());
    const NVMatrix bias = upload(context(), want.bias, real());
    const NVMatrix y = matrix(want.dy), dx = matrix(want.x), gate = matrix(want.x);
    const NVMatrix dw = upload(context(), want.weights, real());
    conv_forward(context(), p.shape, matrix(want.x), matrix(want.weights), &bias,
                 {y, {.accumulate = true, .rectify = true}}, options());
    conv_input_grad(context(), p.shape, matrix(want.dy), matrix(want.weights), {dx, {.gate = &gate}}, options());
    conv_weight_grad(context(), p.shape, matrix(want.x), matrix(want.dy), dw, true, options());
    for (Index i = 0; i < y.size(); ++i) {
      want.y.add(i / p.cases, i % p.cases, want.dy.values[i]);
      want.y.values.values[i] = std::max(want.y.values.values[i], 0.0);
    }
    for (Index i = 0; i < dx.size(); ++i) want.dx.values.values[i] *= want.x.values[i] > 0 ? 1 : 0;
    for (Index i = 0; i < dw.size(); ++i) want.dw.add(i / dw.cols(), i % dw.cols(), want.weights.values[i]);
    EXPECT_TRUE(matches(context(), y, want.y, 1));  // sm90 rounds its sum before it adds the old value
    EXPECT_TRUE(matches(context(), dx, want.dx));
    EXPECT_TRUE(matches(context(), dw, want.dw));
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

TEST(Sm90Tiles, FirstLayersPackTapsAndInnerLayersChannels) {
  const sm90::TapBox first = sm90::choose_tap_box(problem(1, {3, 9, 9}, 64, {3, 3}, {1, 1}, {1, 1}).shape);
  EXPECT_EQ(first.lines(), 27);
  EXPECT_EQ(first.boxes(), 1);
  const sm90::TapBox inner = sm90::choose_tap_box(problem(1, {192, 9, 9}, 64, {3, 3}, {1, 1}, {1, 1}).shape);
  EXPECT_EQ(inner.channels, 64);
  EXPECT_EQ(inner.boxes(), 27);
}

TEST(Sm90Tiles, SmallProblemsGetSmallTilesAndLargeOnesLarge) {
  const auto choice = [](Index boxes) {
    return sm90::kTiles.at(sm90::choose_tile(std::nullopt, 132, [&](sm90::Tile tile) {
      return sm90::Workload{boxes / tile.row_boxes / tile.col_boxes, 36, 4, 64, 64, 2};
    }));
  };
  EXPECT_EQ(choice(64).row_boxes * choice(64).col_boxes, 2);
  EXPECT_EQ(choice(64000).row_boxes * choice(64000).col_boxes, 8);
}

}  // namespace
}  // namespace cudaconv
