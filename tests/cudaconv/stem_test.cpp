// The kernels of a net's first layers against the separate ones. Small whole numbers make every output exact and many
// of them equal, so the two must agree on each argmax and each bound of a neuron, and in every bit.
#include "cudaconv/stem.h"

#include "cudaconv/batch_norm_pool.h"
#include "nvmatrix/elementwise.h"
#include "tests/cudaconv/fused.h"

namespace cudaconv {
namespace {

PoolShape overlapping(const ImageShape& image) {
  return {PoolKind::kMax, image, {(image.height + 1) / 2, (image.width + 1) / 2}, {3, 3}, {2, 2}, {-1, -1}};
}

PoolShape halving(const ImageShape& image) {
  return {PoolKind::kMax, image, {image.height / 2, image.width / 2}, {2, 2}, {2, 2}};
}

class Stems : public Fused {
 protected:
  int checked_with_tails = 0;

  NVMatrix bytes(Index rows, Index cols) { return {rows, cols, DType::kUInt8, device()}; }

  void check_stem(const ConvShape& conv, int cases, Neuron neuron, bool accumulate = false, int strips = 1) {
    SCOPED_TRACE(nvmatrix::concat(conv.input, ' ', conv.kernel, " to ", conv.output, ' ', cases));
    const Stem stem{conv, overlapping(conv.output)};
    const int filters = conv.output.channels;
    const Norm norm{whole_numbers(2, filters, kWide), whole_numbers(1, filters, kWide),
                    whole_numbers(1, filters, kWide)};
    nvmatrix::fill(context(), norm.moments.slice_rows(1, 2), 0.5);
    const NVMatrix x = whole_numbers(conv.input.size(), cases), weights = whole_numbers(conv.weight_rows(), filters);
    const NVMatrix dy = whole_numbers(stem.pool.output().size(), cases);
    const NVMatrix y = blank(conv.output.size(), cases), want = like(dy), want_argmax = bytes(dy.rows(), cases);
    conv_forward(context(), conv, x, weights, nullptr, y, options());
    pool_before_norm(context(), stem.pool, y, &norm.scales, want, &want_argmax);

    const NVMatrix pooled = like(dy), argmax = bytes(dy.rows(), Stem::argmax_cols(cases));
    const NVMatrix sums = blank(filters, Index{2} * kConvSumParts, kWide), alone = like(dy);
    stem_forward(context(), stem, x, weights, &norm.scales, {pooled, &argmax, &sums}, options());
    EXPECT_TRUE(same(pooled, want));
    expect_sums(sums, unrounded(conv, x, weights, nullptr));
    stem_forward(context(), stem, x, weights, &norm.scales, {alone, nullptr, nullptr}, options());
    EXPECT_TRUE(same(alone, want));

    const NVMatrix corrections = whole_numbers(2, filters, kWide), spread = like(y);
    const NVMatrix want_dw = whole_numbers(weights.rows(), filters, kWide), dw = copy_of(want_dw),
                   other_dw = copy_of(dw), third_dw = copy_of(dw);
    pool_and_norm_backward(context(), stem.pool, norm.with(neuron), corrections, y, dy, want_argmax, spread);
    conv_weight_grad(context(), conv, x, spread, want_dw, accumulate, options());
    stem_weight_grad(context(), stem, x, weights, {norm.with(neuron), corrections, dy, argmax}, dw, accumulate,
                     options());
    EXPECT_TRUE(same(dw, want_dw));
    if (strips == 1) return;

    const Stem in_strips{conv, stem.pool, {strips, cases}};
    const ImageShape image = stem.pool.output();
    const NVMatrix folded_dy = folded(image, in_strips.strips, dy), folded_y = like(folded_dy);
    stem_forward(context(), in_strips, x, weights, &norm.scales, {folded_y, &argmax, nullptr}, options());
    EXPECT_TRUE(same(unfolded(image, in_strips.strips, folded_y), want));
    stem_weight_grad(context(), in_strips, x, weights, {norm.with(neuron), corrections, folded_dy, argmax}, other_dw,
                     accumulate, options());
    EXPECT_TRUE(same(other_dw, want_dw));
    if (!in_strips.tails()) return;

    ++checked_with_tails;
    const NVMatrix tails = blank(in_strips.tails().value().size(), StripLayout::kLine), got = like(folded_dy),
                   got_sums = like(sums);
    stem_forward(context(), in_strips, x, weights, &norm.scales, {got, &argmax, &got_sums, &tails}, options());
    EXPECT_TRUE(same(unfolded(image, in_strips.strips, got), want));
    expect_sums(got_sums, unrounded(conv, x, weights, nullptr));
    stem_weight_grad(context(), in_strips, x, weights, {norm.with(neuron), corrections, folded_dy, argmax, &tails},
                     third_dw, accumulate, options());
    EXPECT_TRUE(same(third_dw, want_dw));
  }

  void check_pooled(const ConvShape& conv, int cases, bool accumulate = false) {
    SCOPED_TRACE(nvmatrix::concat(conv.input, ' ', conv.kernel, " to ", conv.output, ' ', cases));
    const PoolShape pool = halving(conv.output);
    const int filters = conv.output.channels;
    const NVMatrix x = whole_numbers(conv.input.size(), cases), dy = whole_numbers(pool.output().size(), cases);
    const NVMatrix argmax = bytes(dy.rows(), cases), spread = blank(conv.output.size(), cases);
    pool_forward(context(), pool, random(spread.rows(), cases), like(dy), &argmax);
    pool_backward(context(), pool, dy, &argmax, spread);
    const NVMatrix want_dw = whole_numbers(conv.weight_rows(), filters, kWide);
    const NVMatrix want_db = whole_numbers(1, filters, kWide);
    const NVMatrix dw = copy_of(want_dw), db = copy_of(want_db), alone = copy_of(want_dw);
    conv_weight_and_bias_grad(context(), conv, x, spread, want_dw, want_db, accumulate, options());
    pooled_weight_grad(context(), conv, pool, x, dy, argmax, dw, &db, accumulate, options());
    pooled_weight_grad(context(), conv, pool, x, dy, argmax, alone, nullptr, accumulate, options());
    EXPECT_TRUE(same(dw, want_dw));
    EXPECT_TRUE(same(db, want_db));
    EXPECT_TRUE(same(alone, want_dw));
  }
};

RUN_ON(Stems, (std::vector<Target>{{Backend::kSm80, kNarrow}, {Backend::kSm90, kNarrow}}));

class Sm90Stems : public Stems {};
RUN_ON(Sm90Stems, (std::vector<Target>{{Backend::kSm90, kNarrow}}));

TEST_P(Stems, SmallImagesAreNeverStoredBeforeTheirPool) {
  check_stem(shape_of({3, 16, 20}, 64, 7, 2, 3), 64, {Kind::kRelu});
  check_stem(shape_of({3, 13, 9}, 70, 7, 2, 3), 67, {Kind::kBoundedRelu, 6}, true);
  for (const int cases : {16, 17, 96}) check_stem(shape_of({3, 9, 7}, 20, 7, 2, 3), cases, {Kind::kRelu});
  check_stem(shape_of({1, 2, 1}, 9, 7, 2, 3), 3, {});
  check_stem(shape_of({GetParam().backend == Backend::kSm90 ? 16 : 12, 5, 6}, 24, 3, 1, 1), 13, {Kind::kRelu});
  check_stem(shape_of({3, 21, 18}, 24, 2, 3, 0), 21, {Kind::kRelu});
  check_stem(shape_of({2, 19, 14}, 33, 5, 3, 0), 40, {Kind::kRelu});
}

TEST_P(Sm90Stems, SmallPooledImagesMayBeInStrips) {
  check_stem(shape_of({3, 24, 9}, 70, 7, 2, 3), 72, {Kind::kRelu}, false, 3);
  check_stem(shape_of({3, 15, 9}, 9, 7, 2, 3), 147, {Kind::kRelu}, false, 2);
  check_stem(shape_of({3, 13, 9}, 9, 7, 2, 3), 37, {Kind::kRelu}, true, 4);
}

TEST_P(Sm90Stems, SmallTailsOfAllStripsShareALine) {
  check_stem(shape_of({3, 28, 9}, 70, 7, 2, 3), 136, {Kind::kRelu}, false, 7);  // strips of one row
  check_stem(shape_of({3, 47, 14}, 9, 7, 2, 3), 80, {Kind::kBoundedRelu, 6}, true, 4);
  check_stem(shape_of({5, 16, 6}, 24, 3, 1, 1), 8, {}, false, 8);
  check_stem(shape_of({2, 38, 14}, 33, 5, 3, 0), 16, {Kind::kRelu}, false, 3);
  EXPECT_EQ(checked_with_tails, 4);
}

TEST_P(Sm90Stems, BlocksTakeSeveralRowsOfTails) {
  check_stem(shape_of({3, 84, 190}, 6, 7, 2, 3), 72, {Kind::kRelu}, false, 3);
  EXPECT_EQ(checked_with_tails, 1);
}

TEST(StemTails, HaveEachStripsRowsAndThoseAroundIt) {
  Context host(Device::cpu());
  const ConvShape conv = shape_of({2, 24, 5}, 3, 7, 2, 3);
  const Stem stem{conv, overlapping(conv.output), {3, 80}};
  ASSERT_EQ(stem.tails(), (ImageShape{2, 15, 5}));
  const Grid x = random_grid(conv.input.size(), 80, kNarrow);
  const NVMatrix tails = poisoned(host, Index{2} * 15 * 5, 64, kNarrow);
  cut_stem_tails(host, stem, upload(host, x, kNarrow), tails);
  const Grid got = download(host, tails);
  for (int row = 0; row < got.rows; ++row) {
    for (int col = 0; col < got.cols; ++col) {
      const int y = col / 16 * 8 + row / 5 % 15 - 5;
      ASSERT_EQ(got(row, col), col < 48 && y >= 0 && y < 24 ? x((row / 75 * 24 + y) * 5 + row % 5, 64 + col % 16) : 0);
    }
  }
  for (const StripLayout other : {StripLayout{}, {2, 72}, {3, 79}, {3, 88}})
    EXPECT_FALSE((Stem{conv, stem.pool, other}.tails())) << other.count << " strips of " << other.cases;
}

TEST_P(Stems, BlocksTakeSeveralPiecesOfSeveralRows) {
  check_stem(shape_of({3, 42, 90}, 6, 7, 2, 3), 385, {Kind::kRelu});
}

TEST_P(Sm90Stems, BlocksUnpoolSeveralPiecesOfSeveralRows) { check_pooled(shape_of({24, 9, 46}, 2, 3, 1, 1), 385); }

TEST_P(Stems, WarpsTakeSeveralPixels) { check_pooled(shape_of({3, 19, 46}, 6, 3, 1, 1), 385); }

TEST_P(Stems, SmallWeightGradientsComeFromThePooledOnes) {
  check_pooled(shape_of({3, 8, 6}, 64, 3, 1, 1), 64);
  check_pooled(shape_of({8, 9, 7}, 70, 2, 2, 1), 67, true);
  check_pooled(shape_of({3, 11, 8}, 9, 5, 1, 0), 13);
  check_pooled(shape_of({20, 2, 2}, 5, 1, 1, 0), 8);
}

TEST_P(Sm90Stems, SmallWeightGradientsOfLargeWindowsComeFromThePooledOnes) {
  check_pooled(shape_of({24, 7, 9}, 70, 3, 1, 1), 67, true);
  check_pooled(shape_of({3, 19, 14}, 33, 7, 2, 3), 40);
  check_pooled(shape_of({4, 21, 9}, 5, 8, 1, 2), 3);
  check_pooled(shape_of({64, 16, 5}, 5, 2, 1, 0), 8);
  check_pooled(shape_of({100, 2, 2}, 5, 1, 1, 0), 8);
  check_pooled(shape_of({40, 5, 4}, 5, 2, 1, 0), 8);
}

TEST_P(Stems, OtherShapesAreRefused) {
  EXPECT_ERROR(OperandError, check_stem(shape_of({4, 8, 8}, 8, 7, 2, 3), 8, {}), "no fused stem takes");
  EXPECT_ERROR(OperandError, check_pooled(shape_of({32, 4, 4}, 8, 3, 1, 1), 8), "no fused stem takes");
}

}  // namespace
}  // namespace cudaconv
