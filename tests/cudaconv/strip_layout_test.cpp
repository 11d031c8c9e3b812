// The kernels on strips against the same on plain images. With small whole numbers they must agree in every bit.
#include "cudaconv/strip_layout.h"

#include "cudaconv/sm90/strips.h"
#include "cudaconv/sm90/wgrad_plan.h"
#include "nvmatrix/elementwise.h"
#include "tests/cudaconv/fused.h"

namespace cudaconv {
namespace {

class StripLayouts : public Fused {};
RUN_ON(StripLayouts, (std::vector<Target>{{Backend::kCpu, kNarrow}, {Backend::kSm80, kNarrow}}));

TEST_P(StripLayouts, SmallImagesLieSideBySide) {
  const ImageShape image{2, 6, 3};
  const StripLayout layout{3, 11};
  const NVMatrix images = random(image.size(), layout.cases), strips = folded(image, layout, images);
  const Grid plain = values(images), got = values(strips);
  ASSERT_EQ(got.cols, 64);
  for (Index row = 0; row < plain.rows; ++row) {
    for (Index n = 0; n < plain.cols; ++n) ASSERT_EQ(got(row / 18 * 6 + row % 6, row % 18 / 6 * 16 + n), plain(row, n));
  }
  EXPECT_TRUE(same(unfolded(image, layout, strips), images));
  EXPECT_ERROR(OperandError, folded(image, {4, 11}, images), "cannot be cut into 4 strips");
  EXPECT_ERROR(OperandError, unfolded(image, {3, 30}, strips), "cannot be 3 strips of 30 cases");
}

TEST_P(StripLayouts, SmallTailsFollowTheWholeLinesOfAllStrips) {
  const ImageShape image{1, 3, 1};
  const NVMatrix images = random(3, 139), strips = folded(image, {3, 139}, images);
  const Grid plain = values(images), got = values(strips);
  ASSERT_EQ(got.cols, 448);
  for (Index y = 0; y < 3; ++y) {
    for (Index n = 0; n < 139; ++n) ASSERT_EQ(got(0, n < 128 ? y * 128 + n : 384 + y * 16 + n - 128), plain(y, n));
  }
  EXPECT_TRUE(same(unfolded(image, {3, 139}, strips), images));
}

// The padding and the gap hold NaN, and the padding must come out as zeros.
TEST_P(StripLayouts, SmallBatchNormsCountOnlyTheCases) {
  const ImageShape image{5, 6, 3};
  for (const StripLayout layout :
       {StripLayout{3, 11}, {2, 24}, {2, 32}, {6, 3}, {2, 29}, {3, 72}, {6, 61}, {6, 1003}}) {
    SCOPED_TRACE(nvmatrix::concat(layout.count, " strips of ", layout.cases));
    const NVMatrix x = whole_numbers(image.size(), layout.cases), dy = whole_numbers(image.size(), layout.cases);
    const Norm norm = random_norm(image.channels);
    const auto both_ways = [&](const NVMatrix& in, const NVMatrix& grad, StripLayout strips) {
      const BatchNorm shape{.image = strips.strip_of(image), .statistics = Statistics::kOfBatch};
      const NVMatrix stored = blank(1, image.channels, kWide);
      std::array results{like(in), like(in)};
      batch_norm_forward(context(), shape, {in, &norm.scales, norm.biases}, stored, stored, nullptr, results[0],
                         {&norm.moments}, nullptr, strips);
      batch_norm_backward(context(), shape, {in, &norm.scales, norm.biases}, {&norm.moments}, grad, {.x = &results[1]},
                          strips);
      return results;
    };
    const auto want = both_ways(x, dy, {}),
               got = both_ways(folded(image, layout, x), folded(image, layout, dy), layout);
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(
          matches(context(), unfolded(image, layout, got.at(i)), values(want.at(i)), 2 * unit_roundoff(kNarrow)));
      const Grid all = values(got.at(i));
      for (int strip = 0; strip < layout.count; ++strip) {
        for (int n = layout.cases; n < layout.pitch(); ++n) EXPECT_EQ(all(all.rows - 1, layout.column(strip, n)), 0);
      }
    }
  }
}

TEST_P(StripLayouts, SmallSumsCrossStripsWithTheBitsOfPlainImages) {
  const std::array shapes{PoolShape{PoolKind::kAverage, {5, 6, 3}, {1, 1}, {6, 3}, {1, 1}},
                          PoolShape{PoolKind::kAverage, {2, 6, 5}, {3, 3}, {3, 3}, {2, 2}, {-1, -1}},
                          PoolShape{PoolKind::kSum, {2, 12, 11}, {1, 1}, {12, 11}, {1, 1}}};
  for (const PoolShape& shape : shapes) {
    for (const StripLayout layout : {StripLayout{3, 11}, {6, 139}}) {
      SCOPED_TRACE(nvmatrix::concat(shape.window, ", ", layout.count, " strips of ", layout.cases));
      const NVMatrix x = random(shape.input.size(), layout.cases), dy = random(shape.output().size(), layout.cases);
      const NVMatrix x_strips = folded(shape.input, layout, x), y = like(dy), got_y = like(dy);
      pool_forward(context(), shape, x, y);
      pool_from_strips(context(), shape, layout, x_strips, got_y);
      EXPECT_TRUE(same(got_y, y));

      const NVMatrix dx = random(x.rows(), x.cols()), got_dx = folded(shape.input, layout, dx);
      pool_backward(context(), shape, dy, nullptr, {dx, {.accumulate = true, .gate = &x}});
      pool_backward_to_strips(context(), shape, layout, dy, {got_dx, {.accumulate = true, .gate = &x_strips}});
      EXPECT_TRUE(same(unfolded(shape.input, layout, got_dx), dx));
    }
  }
}

TEST_P(StripLayouts, MaximaDoNotCrossStrips) {
  const PoolShape shape{PoolKind::kMax, {1, 2, 1}, {1, 1}, {2, 1}, {1, 1}};
  EXPECT_ERROR(OperandError, pool_from_strips(context(), shape, {2, 32}, random(1, 64), blank(1, 32)),
               "only an average or a sum");
}

TEST_P(StripLayouts, OnlySm90Convolves) {
  const ConvShape shape = shape_of({8, 2, 4}, 8, 3, 1, 1);
  const NVMatrix x = random(shape.input.size(), 64), dw = blank(shape.weight_rows(), 8, kWide);
  EXPECT_ERROR(OperandError, fused_conv_weight_grad(context(), shape, x, x, dw, nullptr, false, options(), {2, 32}),
               "cannot convolve strips");
}

// How often the plan's tiles write each slab of each pixel.
std::vector<int> visits(const FpropProblem& problem, const sm90::FpropPlan& plan, int sweep_cases) {
  const sm90::Strips strips(problem, plan, sweep_cases);
  const Index slabs = problem.cases / plan.slab_cases;
  std::vector<int> counts(problem.target().pixels() * slabs);
  for (int strip = 0; strip < strips.tiles() * plan.strips; ++strip) {
    for (int i = 0; i < plan.width; ++i) {
      const auto slab = strips.slab(strips.strip(strip / plan.strips, strip % plan.strips), i);
      if (slab.valid) ++counts.at((slab.y * problem.target().width + slab.x) * slabs + slab.index);
    }
  }
  return counts;
}

TEST(StripSweeps, EveryPlanWritesEachSlabOnce) {
  for (const ConvShape& shape :
       {shape_of({9, 1, 7}, 70, 3, 1, 1), shape_of({70, 4, 11}, 70, 3, 2, 1), shape_of({70, 3, 5}, 9, 3, 1, 1)}) {
    for (const StripLayout layout : {StripLayout{7, 200}, {3, 168}, {2, 24}}) {
      for (const bool backward : {false, true}) {
        const FpropProblem problem{shape, layout.columns(), backward};
        const sm90::Wrap wrap(shape, layout, backward);
        for (const sm90::FpropPlan& plan : sm90::fprop_plans(problem, {.merges_rows = false, .wrap = wrap}, 132)) {
          const std::vector<int> counts = visits(problem, plan, wrap.sweep_cases());
          ASSERT_EQ(counts, std::vector(counts.size(), 1)) << plan << " for " << layout.cases;
        }
      }
    }
  }
}

class StripConvolutions : public Fused {
 protected:
  void check(const ConvShape& whole, StripLayout layout) {
    SCOPED_TRACE(nvmatrix::concat(whole.input, ' ', whole.kernel, ", ", layout.count, " strips of ", layout.cases));
    ConvShape shape = whole;
    shape.input = layout.strip_of(whole.input);
    shape.output = layout.strip_of(whole.output);
    const int filters = shape.output.channels, multiprocessors = nvmatrix::gpu_info(device()).multiprocessors;
    const NVMatrix x = zero_padded(whole.input, layout), dy = zero_padded(whole.output, layout);
    const NVMatrix weights = whole_numbers(shape.weight_rows(), filters);
    const NVMatrix flipped = blank(shape.flipped_rows(), shape.group_channels());
    flip_weights(context(), whole, weights, flipped);
    const NVMatrix x_strips = folded(whole.input, layout, x), dy_strips = folded(whole.output, layout, dy);

    const NVMatrix y = like(dy), exact = unrounded(whole, x, weights, nullptr);
    conv_forward(context(), whole, x, weights, nullptr, y, options());
    const auto fprop_plans = [&](bool backward) {
      return sm90::fprop_plans({shape, layout.columns(), backward},
                               {.gathers = backward, .wrap = sm90::Wrap(shape, layout, backward)}, multiprocessors);
    };
    for_each_tile(std::ssize(fprop_plans(false)), [&](const ConvOptions& how) {
      const NVMatrix got = like(dy_strips), sums = blank(filters, Index{2} * kConvSumParts, kWide);
      fused_conv_forward(context(), shape, x_strips, weights, nullptr, got, {.sums = &sums}, how, layout);
      ASSERT_TRUE(same(unfolded(whole.output, layout, got), y));
      expect_sums(sums, exact);
    });

    const NVMatrix dx = like(x);
    conv_input_grad(context(), whole, dy, weights, {dx, {.gate = &x}}, options());
    for_each_tile(std::ssize(fprop_plans(true)), [&](const ConvOptions& how) {
      const NVMatrix got = like(x_strips);
      fused_conv_input_grad(context(), shape, dy_strips, flipped, nullptr, {got, {.gate = &x_strips}}, {}, how, layout);
      ASSERT_TRUE(same(unfolded(whole.input, layout, got), dx));
    });

    const NVMatrix dw = blank(weights.rows(), filters, kWide), db = blank(1, filters, kWide);
    conv_weight_and_bias_grad(context(), whole, x, dy, dw, db, false, options());
    const auto plans = sm90::wgrad_plans(shape, layout.columns(), true, multiprocessors, sm90::Wrap(shape, layout));
    for_each_tile(std::ssize(plans), [&](const ConvOptions& how) {
      const NVMatrix got_dw = like(dw), got_db = like(db);
      fused_conv_weight_grad(context(), shape, x_strips, dy_strips, got_dw, &got_db, false, how, layout);
      ASSERT_TRUE(same(got_dw, dw));
      ASSERT_TRUE(same(got_db, db));
    });
  }

 private:
  NVMatrix zero_padded(const ImageShape& image, StripLayout layout) {
    const NVMatrix padded = blank(image.size(), layout.pitch());
    nvmatrix::fill(context(), padded, 0);
    NVMatrix images = blank(image.size(), layout.cases);
    nvmatrix::copy(context(), whole_numbers(image.size(), layout.cases), padded.slice_cols(0, layout.cases));
    nvmatrix::copy(context(), padded,
                   NVMatrix::wrap(images.bytes(), image.size(), layout.pitch(), layout.pitch(), kNarrow, device()));
    return images;
  }

  template <class Check>
  void for_each_tile(Index count, const Check& check) {
    for (int tile = 0; tile < count && !HasFailure(); tile += tile_step(Backend::kSm90)) {
      SCOPED_TRACE(nvmatrix::concat("tile ", tile));
      check(options(tile));
    }
  }
};

RUN_ON(StripConvolutions, (std::vector<Target>{{Backend::kSm90, kNarrow}}));

TEST_P(StripConvolutions, SmallWindowsReadOnInTheNextStrip) {
  check(shape_of({20, 6, 5}, 70, 3, 1, 1), {3, 72});
  check(shape_of({3, 7, 4}, 9, 3, 1, 1), {7, 13});  // strips of one row
  check(shape_of({70, 8, 5}, 9, 3, 2, 1), {2, 37});
  check(shape_of({3, 12, 9}, 8, 7, 2, 3), {3, 16});
  check(shape_of({16, 4, 6}, 16, 4, 2, 1, 2), {2, 136});
  check(shape_of({9, 9, 7}, 9, 3, 1, 1), {3, 200});  // the tails take a shorter sweep than a body
  ConvShape dilated = shape_of({9, 6, 5}, 9, 5, 1, 2);
  dilated.kernel = {3, 3};
  dilated.dilation = {2, 2};
  check(dilated, {3, 8});
}

TEST_P(StripConvolutions, SmallWindowsThatStayInTheirStripLeaveOutTheGap) {
  check(shape_of({20, 6, 3}, 70, 1, 1, 0), {3, 27});
  check(shape_of({9, 8, 4}, 9, 2, 2, 0), {2, 40});
}

TEST_P(StripConvolutions, WindowsMayNotReachPastANeighbour) {
  EXPECT_ERROR(OperandError, check(shape_of({3, 4, 4}, 8, 5, 1, 2), {4, 16}), "cannot convolve strips");
}

}  // namespace
}  // namespace cudaconv
