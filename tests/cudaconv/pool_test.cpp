#include "cudaconv/pool.h"

#include <cmath>

#include "tests/support/grid.h"

namespace cudaconv {
namespace {

using namespace support;

// The input rows under an output row, in row-major order.
std::vector<Index> window_of(const PoolShape& s, Index out) {
  std::vector<Index> rows;
  for (Index tap = 0; tap < s.window.area(); ++tap) {
    const Index y = s.start.y + out / s.outputs.x % s.outputs.y * s.stride.y + tap / s.window.x;
    const Index x = s.start.x + out % s.outputs.x * s.stride.x + tap % s.window.x;
    if (y >= 0 && y < s.input.height && x >= 0 && x < s.input.width) {
      rows.push_back((out / s.outputs.area() * s.input.height + y) * s.input.width + x);
    }
  }
  return rows;
}

struct Reference {
  Reference(const PoolShape& s, const Grid& x, const Grid& dy)
      : y(dy.rows, dy.cols), dx(x.rows, x.cols), dx_ties(x.rows, x.cols) {
    for (Index out = 0; out < dy.rows; ++out) {
      const std::vector<Index> rows = window_of(s, out);
      for (Index n = 0; n < x.cols; ++n)
        s.selects() ? select(s.kind, rows, out, n, x, dy) : sum(s.kind, rows, out, n, x, dy);
    }
  }

  void sum(PoolKind kind, const std::vector<Index>& rows, Index out, Index n, const Grid& x, const Grid& dy) {
    const double count = kind == PoolKind::kAverage ? static_cast<double>(rows.size()) : 1;
    for (const Index row : rows) {
      y.add(out, n, x(row, n) / count);
      dx.add(row, n, dy(out, n) / count);
    }
  }

  void select(PoolKind kind, const std::vector<Index>& rows, Index out, Index n, const Grid& x, const Grid& dy) {
    Index best = rows.front();
    for (const Index row : rows) {
      if (kind == PoolKind::kMax ? x(row, n) > x(best, n) : std::abs(x(row, n)) >= std::abs(x(best, n))) best = row;
    }
    y.add(out, n, x(best, n));
    dx.add(best, n, dy(out, n));
    for (const Index row : rows) {
      if (x(row, n) == x(best, n)) dx_ties.add(row, n, dy(out, n));
    }
  }

  Expected y, dx, dx_ties;
};

class Pool : public OnTarget {
 protected:
  void check(int cases, PoolShape shape) {
    for (const PoolKind kind : {PoolKind::kMax, PoolKind::kMaxAbs, PoolKind::kAverage, PoolKind::kSum}) {
      SCOPED_TRACE(nvmatrix::concat(cases, " cases of ", shape.input, ", window ", shape.window, ", kind ",
                                    static_cast<int>(kind)));
      shape.kind = kind;
      Grid values = random_grid(shape.input.size(), cases, dtype());
      for (double& value : values.values) value = std::round(value * 4) / 4;  // so that ties are common
      const Grid gradients = random_grid(shape.output().size(), cases, dtype());
      const Reference want(shape, values, gradients);
      const NVMatrix x = upload(context(), values, dtype()), dy = upload(context(), gradients, dtype());
      const NVMatrix y = poisoned(context(), dy.rows(), cases, dtype());
      const NVMatrix dx = poisoned(context(), x.rows(), cases, dtype());
      const NVMatrix argmax(dy.rows(), cases, shape.argmax_dtype(), device());
      context().counters().clear();
      pool_forward(context(), shape, x, y, &argmax);
      pool_backward(context(), shape, dy, &argmax, dx);
      EXPECT_TRUE(matches(context(), y, want.y));
      EXPECT_TRUE(matches(context(), dx, want.dx));
      EXPECT_EQ(context().counters()["read.texture"], GetParam().read_path == ReadPath::kTexture ? 2 : 0);
      EXPECT_EQ(context().counters()["read.restrict"], GetParam().read_path == ReadPath::kRestrict ? 2 : 0);
      if (!shape.selects()) continue;
      const NVMatrix dx_ties = poisoned(context(), x.rows(), cases, dtype());
      pool_backward_to_ties(context(), shape, x, y, dy, dx_ties);
      EXPECT_TRUE(matches(context(), dx_ties, want.dx_ties));
    }
  }
};

std::vector<Target> both_readers() {
  std::vector<Target> targets;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat64}) {
    targets.push_back({Backend::kCpu, dtype});
    targets.push_back({Backend::kAuto, dtype, ReadPath::kTexture});
    targets.push_back({Backend::kAuto, dtype, ReadPath::kRestrict});
  }
  return targets;
}
RUN_ON(Pool, both_readers());

TEST_P(Pool, EveryRaggedBatchAndChannelCount) {
  for (const int cases : {1, 31, 33, 129}) {
    for (const int channels : {1, 5, 17, 33})
      check(cases, {.input = {channels, 5, 9}, .outputs = {2, 4}, .window = {3, 3}, .stride = {2, 2}});
  }
}

TEST_P(Pool, SmallClippedSparseAndHugeWindows) {
  check(33, {.input = {5, 5, 9}, .outputs = {3, 5}, .window = {3, 2}, .stride = {2, 2}, .start = {-1, -1}});
  check(9, {.input = {2, 5, 9}, .outputs = {2, 2}, .window = {1, 2}, .stride = {2, 4}, .start = {1, 2}});
  check(9, {.input = {2, 20, 19}, .outputs = {2, 1}, .window = {18, 19}, .stride = {3, 1}});  // places exceed a byte
  check(35, {.input = {2, 14, 25}, .outputs = {2, 2}, .window = {13, 22}, .stride = {4, 5}, .start = {-2, -1}});
}

TEST_P(Pool, SmallSquareWindowsFromEveryStart) {
  for (const int side : {2, 3}) {
    for (int start = 1 - side; start <= 3; ++start) {
      const Extent all{(6 - start) / 2, (9 - start) / 2};
      for (const Extent outputs : {all, Extent{1, 2}}) {
        check(9, {.input = {2, 5, 8},
                  .outputs = outputs,
                  .window = {side, side},
                  .stride = {2, 2},
                  .start = {start, start}});
      }
    }
    check(9, {.input = {2, 5, 8}, .outputs = {5, 3}, .window = {side, side}, .stride = {1, 3}});
  }
}

TEST_P(Pool, SmallSquareMaximumShowsNan) {
  const NVMatrix y = poisoned(context(), 1, 2, dtype());
  pool_forward(context(), {.input = {1, 2, 2}, .outputs = {1, 1}, .window = {2, 2}, .stride = {2, 2}},
               upload(context(), {4, 2, {1, -HUGE_VAL, std::nan(""), -HUGE_VAL, 2, -HUGE_VAL, 0, -HUGE_VAL}}, dtype()),
               y);
  EXPECT_TRUE(matches(context(), y, {1, 2, {std::nan(""), -HUGE_VAL}}));
}

TEST_P(Pool, SmallMaximumShowsNanAndTakesMinusInfinity) {
  const PoolShape shape{.input = {2, 1, 3}, .outputs = {1, 1}, .window = {1, 3}, .stride = {1, 1}};
  const NVMatrix y = poisoned(context(), 2, 1, dtype());
  pool_forward(context(), shape,
               upload(context(), {6, 1, {1, std::nan(""), 2, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL}}, dtype()), y);
  EXPECT_TRUE(matches(context(), y, {2, 1, {std::nan(""), -HUGE_VAL}}));
}

TEST(PoolErrors, AWindowWhollyOutsideIsRefused) {
  PoolShape shape{.input = {1, 5, 9}, .outputs = {4, 4}, .window = {2, 2}, .stride = {2, 2}};
  EXPECT_ERROR(OperandError, shape.validate(), "wholly outside the 5x9 image");
  shape.outputs = {2, 2};
  shape.start = {-2, 0};
  EXPECT_ERROR(OperandError, shape.validate(), "wholly outside");
}

}  // namespace
}  // namespace cudaconv
