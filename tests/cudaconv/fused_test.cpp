// Each fused kernel against the separate ones that it stands for, on ragged shapes.
#include "tests/cudaconv/fused.h"

#include "cudaconv/batch_norm_pool.h"
#include "cudaconv/depthwise.h"
#include "cudaconv/gram_norm.h"
#include "cudaconv/merge_groups.h"
#include "cudaconv/neurons/forms.h"
#include "cudaconv/sm80/tiles.h"
#include "cudaconv/sm90/fprop_plan.h"
#include "nvmatrix/gemm.h"
#include "nvmatrix/reduce.h"

namespace cudaconv {
namespace {

class FusedDepthwise : public Fused {
 protected:
  void check(const ConvShape& shape, int cases, Neuron neuron) {
    SCOPED_TRACE(nvmatrix::concat(shape.input, ' ', shape.kernel, " stride ", shape.stride, ' ', cases, ' ',
                                  form_of(neuron.kind).name));
    const int channels = shape.input.channels;
    const Norm norm = random_norm(channels);
    const Normalising before = norm.with(neuron);
    const NVMatrix x = random(shape.input.size(), cases), dy = random(shape.output.size(), cases);
    const NVMatrix weights = random(shape.weight_rows(), channels), bias = random(1, channels, kWide);
    const NVMatrix a = normalised(shape.input, norm, neuron, x);
    const NVMatrix want_y = like(dy), y = like(dy),
                   sums = blank(channels, 2 * depthwise_sum_parts(shape, cases), kWide);
    conv_forward(context(), shape, a, weights, &bias, want_y, options());
    depthwise_forward(context(), shape, x, &before, weights, &bias, y, &sums);
    EXPECT_TRUE(same(y, want_y));
    expect_sums(sums, unrounded(shape, a, weights, &bias));

    const NVMatrix want_dx = random(x.rows(), cases), dx = copy_of(want_dx);
    const NVMatrix want_dw = random(weights.rows(), channels, kWide), dw = copy_of(want_dw);
    const NVMatrix own = like(x);
    conv_input_grad(context(), shape, dy, weights, own, options());
    affine(context(), own, 1, nullptr, {want_dx, {.accumulate = true, .gate = &a}});
    conv_weight_grad(context(), shape, a, dy, want_dw, true, options());
    const Output output(dx, {.accumulate = true, .gate = &a});
    depthwise_backward(context(), shape, dy, {&weights, &output, &x, &before, &dw, true});
    EXPECT_TRUE(same(dx, want_dx));
    EXPECT_TRUE(same(dw, want_dw));

    const NVMatrix want_inner = through_neuron(shape.input, norm, neuron, x, own), inner = like(x);
    const NVMatrix grad_sums = blank(channels, 2 * depthwise_grad_sum_parts(shape, cases), kWide);
    const Output plain(inner);
    conv_weight_grad(context(), shape, a, dy, want_dw, false, options());
    depthwise_backward(context(), shape, dy, {&weights, &plain, &x, &before, &dw, false, &grad_sums});
    EXPECT_TRUE(same(inner, want_inner));
    EXPECT_TRUE(same(dw, want_dw));
    expect_grad_sums(grad_sums, norm, x, want_inner);
  }
};

RUN_ON(FusedDepthwise, (std::vector<Target>{{Backend::kSm80, kNarrow}}));

TEST_P(FusedDepthwise, SmallImagesAreNormalisedAsTheyAreLoaded) {
  for (const int side : {3, 5}) {
    for (const int stride : {1, 2}) {
      for (const int cases : {1, 7, 34})
        check(shape_of({5, 9, 7}, 5, side, stride, side / 2, 5), cases, {Kind::kBoundedRelu, 1.3});
      check(shape_of({2, 61, 6}, 2, side, stride, 0, 2), 9, {Kind::kSilu});  // in several segments
    }
  }
}

TEST_P(FusedDepthwise, SmallImagesGiveTheSameBitsThroughTextures) {
  for (const auto& [side, stride] : {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}}) {
    const ConvShape shape = shape_of({3, 19, 11}, 3, side, stride, side / 2, 3);
    const NVMatrix x = random(shape.input.size(), 37), dy = random(shape.output.size(), 37),
                   weights = random(shape.weight_rows(), 3);
    const auto results = [&](ReadPath path, const char* counter) {
      std::array all{like(dy), like(x), blank(weights.rows(), 3, kWide)};
      context().set_read_path(path);
      context().counters().clear();
      conv_forward(context(), shape, x, weights, nullptr, all[0], options());
      conv_input_grad(context(), shape, dy, weights, all[1], options());
      conv_weight_grad(context(), shape, x, dy, all[2], false, options());
      EXPECT_EQ(context().counters()[counter], 3);
      return all;
    };
    const auto textured = results(ReadPath::kTexture, "read.texture"),
               plain = results(ReadPath::kRestrict, "read.restrict");
    for (int i = 0; i < 3; ++i)
      EXPECT_TRUE(same(textured.at(i), plain.at(i))) << side << ' ' << stride << ", pass " << i;
  }
}

TEST_P(FusedDepthwise, EveryNeuronIsTakenOrRefused) {
  const ConvShape shape = shape_of({3, 6, 6}, 3, 3, 1, 1, 3);
  for (const NeuronForm& form : registered_neurons()) {
    if (fits_in_prologues(form.kind)) {
      check(shape, 12, {form.kind, 0.3});
    } else {
      EXPECT_ERROR(OperandError, check(shape, 12, {form.kind, 0.3, 1}), "a prologue cannot apply the neuron");
    }
  }
}

class LongEpilogues : public Fused {
 protected:
  template <class Check>
  void for_each_tile(const FpropProblem& problem, const Check& check, sm90::FpropFreedom freedom = {}) {
    const auto plans = sm90::fprop_plans(problem, freedom, nvmatrix::gpu_info(device()).multiprocessors);
    const Index count = GetParam().backend == Backend::kSm90 ? std::ssize(plans) : std::ssize(sm80::kTiles);
    for (int tile = -1; tile < count && !HasFailure();
         tile += tile_step(GetParam().backend)) {  // first the back end's own choice
      SCOPED_TRACE(
          nvmatrix::concat(problem.shape.input, ' ', problem.shape.kernel, ' ', problem.cases, " cases, tile ", tile));
      check(tile < 0 ? options() : options(tile));
    }
  }

  static std::vector<ConvShape> shapes() {
    return {shape_of({20, 3, 5}, 140, 1, 1, 0), shape_of({18, 5, 7}, 22, 3, 1, 1, 2), shape_of({70, 6, 5}, 9, 3, 2, 1)};
  }

  // Their words of signs start at every byte. None has slabs of 16, so a tile's number means the same without signs.
  static std::vector<std::pair<ConvShape, int>> shapes_for_signs(int odd = 88) {
    std::vector<std::pair<ConvShape, int>> all;
    for (const ConvShape& shape : shapes()) all.insert(all.end(), {{shape, 96}, {shape, odd}});
    return all;
  }

  void check_sums(const ConvShape& shape, int cases) {
    const NVMatrix x = random(shape.input.size(), cases), weights = random(shape.weight_rows(), shape.output.channels);
    const NVMatrix exact = unrounded(shape, x, weights, nullptr);
    for_each_tile({shape, cases},
                  [&](const ConvOptions& how) {
                    if (!how.tile && GetParam().backend == Backend::kSm90) return;  // without sums it has more choices
                    const NVMatrix want = blank(shape.output.size(), cases), y = like(want);
                    const NVMatrix sums = blank(shape.output.channels, Index{2} * kConvSumParts, kWide);
                    conv_forward(context(), shape, x, weights, nullptr, want, how);
                    fused_conv_forward(context(), shape, x, weights, nullptr, y, {.sums = &sums}, how);
                    ASSERT_TRUE(same(y, want));
                    expect_sums(sums, exact);
                  },
                  {.merges_rows = x.is_dense(), .gathers = false});
  }
};

RUN_ON(LongEpilogues, (std::vector<Target>{{Backend::kSm80, kNarrow}, {Backend::kSm90, kNarrow}}));

class SummingEpilogues : public LongEpilogues {
 protected:
  void check_grad_sums(const ConvShape& shape, int cases, Neuron neuron) {
    const NVMatrix x = random(shape.input.size(), cases), dy = random(shape.output.size(), cases);
    const NVMatrix flipped = random(shape.flipped_rows(), shape.group_channels());
    const Norm norm = random_norm(shape.input.channels);
    const Normalising by = norm.with(neuron);
    for_each_tile({shape, cases, true},
                  [&](const ConvOptions& how) {
                    if (!how.tile) return;
                    const NVMatrix da = like(x), dx = like(x);
                    const NVMatrix sums = blank(shape.input.channels, Index{2} * kConvSumParts, kWide);
                    conv_flipped_input_grad(context(), shape, dy, flipped, da, how);
                    fused_conv_input_grad(context(), shape, dy, flipped, nullptr, dx,
                                          {.sums = &sums, .normalise = &by, .norm_inputs = &x}, how);
                    ASSERT_TRUE(same(dx, through_neuron(shape.input, norm, neuron, x, da)));
                    expect_grad_sums(sums, norm, x, dx);
                  },
                  {.merges_rows = x.is_dense(), .gathers = false});
  }
};

RUN_ON(SummingEpilogues, (std::vector<Target>{{Backend::kSm80, kNarrow}, {Backend::kSm90, kNarrow}}));

TEST_P(SummingEpilogues, SmallConvolutionsSumTheirChannels) {
  for (const ConvShape& shape : shapes()) {
    for (const int cases : {9, 72}) check_sums(shape, cases);
  }
}

TEST_P(SummingEpilogues, SmallInputGradientsLeaveTheSumsOfTheNormBefore) {
  for (const ConvShape& shape : shapes()) {
    check_grad_sums(shape, 9, {Kind::kRelu});
    check_grad_sums(shape, 72, {Kind::kBoundedRelu, 1.3});
  }
}

TEST_P(SummingEpilogues, BlocksAddTheSumsOfManyTiles) {
  check_sums(shape_of({8, 11, 12}, 300, 1, 1, 0), 70);
  check_grad_sums(shape_of({300, 11, 12}, 8, 1, 1, 0), 70, {});
}

// On sm80 the tiles' sums then share the scratch memory with the groups' weights.
TEST_P(SummingEpilogues, TilesMayOutnumberTheParts) {
  check_sums(shape_of({6, 37, 31}, 10, 3, 1, 1, 2), 67);
  check_grad_sums(shape_of({10, 37, 31}, 6, 3, 2, 1, 2), 67, {Kind::kRelu});
}

TEST_P(LongEpilogues, SmallConvolutionsNormaliseAddAndLeaveSigns) {
  for (const auto& [shape, cases] : shapes_for_signs()) {
    const NVMatrix x = random(shape.input.size(), cases), weights = random(shape.weight_rows(), shape.output.channels);
    const NVMatrix addend = random(shape.output.size(), cases);
    const Norm norm = random_norm(shape.output.channels);
    const Normalising by = norm.with();
    for_each_tile({shape, cases}, [&](const ConvOptions& how) {
      const NVMatrix z = like(addend), alone = like(addend), want = copy_of(addend), y = like(addend);
      const NVMatrix signs = upload(context(), Grid(1, y.size() / 8, 85.0), DType::kUInt8);
      conv_forward(context(), shape, x, weights, nullptr, z, how);
      fused_conv_forward(context(), shape, x, weights, nullptr, alone, {.normalise = &by}, how);
      const Grid raw = values(z), moments = values(norm.moments), scales = values(norm.scales),
                 biases = values(norm.biases);
      Expected right(raw.rows, cases);
      for (Index i = 0; i < raw.rows * cases; ++i) {
        const Index c = i / cases / shape.output.pixels();
        const double gain = scales(0, c) * moments(1, c);
        for (const double term : {raw.values[i] * gain, -moments(0, c) * gain, biases(0, c)})
          right.add(i / cases, i % cases, term);
      }
      ASSERT_TRUE(matches(context(), alone, right, 1));
      affine(context(), alone, 1, nullptr, {want, {.accumulate = true, .rectify = true}});
      fused_conv_forward(context(), shape, x, weights, nullptr, {y, {.rectify = true}},
                         {.normalise = &by, .addend = &addend, .signs = &signs}, how);
      ASSERT_TRUE(same(y, want));
      ASSERT_TRUE(same(signs, signs_of(want)));
    });
  }
}

TEST_P(LongEpilogues, SmallStridedGradientsAddOnlyWhereTheyReach) {
  const ConvShape halving = shape_of({70, 7, 6}, 20, 1, 2, 0), grouped = shape_of({6, 8, 4}, 140, 1, 3, 0, 2);
  for (const auto& [shape, cases] : {std::pair{halving, 32}, {halving, 24}, {grouped, 32}, {grouped, 24}}) {
    const NVMatrix dy = random(shape.output.size(), cases),
                   flipped = random(shape.flipped_rows(), shape.group_channels());
    const NVMatrix outputs = random(shape.input.size(), cases), signs = signs_of(outputs), masked = like(outputs);
    affine(context(), random(masked.rows(), cases), 1, nullptr, {masked, {.gate = &outputs}});
    for_each_tile(
        {.shape = shape, .cases = cases, .backward = true, .only_where_reached = true}, [&](const ConvOptions& how) {
          if (!how.tile) return;
          const NVMatrix want = copy_of(masked), dx = copy_of(masked);
          for (const NVMatrix* each : {&want, &dx}) {
            fused_conv_input_grad(context(), shape, dy, flipped, nullptr, {*each, {.accumulate = true}},
                                  {.signs = &signs, .masks_by_signs = true, .only_where_reached = each == &dx}, how);
          }
          ASSERT_TRUE(same(dx, want));
        });
  }
}

TEST_P(LongEpilogues, SmallMinibatchesNormaliseAndAddAsLargeOnesDo) {
  // In small whole numbers, so that the order of a sum does not matter.
  const auto whole = [&](Index rows, Index cols) {
    Grid grid = random_grid(rows, cols, kNarrow);
    for (double& value : grid.values) value = std::round(value);
    return upload(context(), grid, kNarrow);
  };
  for (const ConvShape& shape : shapes()) {
    for (const int cases : {1, 2, 4, 6}) {
      const NVMatrix x = whole(shape.input.size(), cases), weights = whole(shape.weight_rows(), shape.output.channels);
      const NVMatrix addend = random(shape.output.size(), cases), want = like(addend), y = like(addend);
      const Norm norm = random_norm(shape.output.channels);
      const Normalising by = norm.with();
      const LongEpilogue epilogue{.normalise = &by, .addend = &addend};
      fused_conv_forward(context(), shape, x, weights, nullptr, {want, {.rectify = true}}, epilogue, options(0));
      fused_conv_forward(context(), shape, x, weights, nullptr, {y, {.rectify = true}}, epilogue, options());
      ASSERT_TRUE(same(y, want)) << shape.input << ", " << cases << " cases";
    }
  }
}

TEST_P(LongEpilogues, SmallInputGradientsAccumulateAndMaskBySigns) {
  for (const auto& [shape, cases] : shapes_for_signs(91)) {
    const NVMatrix dy = random(shape.output.size(), cases),
                   flipped = random(shape.flipped_rows(), shape.group_channels());
    const NVMatrix before = random(shape.input.size(), cases), mask = random(shape.input.size(), cases),
                   signs = signs_of(mask);
    for_each_tile({shape, cases, true}, [&](const ConvOptions& how) {
      const NVMatrix want = nvmatrix::clone(context(), before), dx = nvmatrix::clone(context(), before);
      conv_flipped_input_grad(context(), shape, dy, flipped, {want, {.accumulate = true, .gate = &mask}}, how);
      fused_conv_input_grad(context(), shape, dy, flipped, nullptr, {dx, {.accumulate = true}},
                            {.signs = &signs, .masks_by_signs = true}, how);
      ASSERT_TRUE(same(dx, want));
    });
  }
}

TEST_P(LongEpilogues, SmallConvolutionsApplyANeuronOrItsGradient) {
  const std::array neurons{Neuron{Kind::kGelu}, Neuron{Kind::kSilu}, Neuron{Kind::kHardSwish},
                           Neuron{Kind::kLeakyRelu, 0.2}};
  std::size_t turn = 0;
  for (const ConvShape& shape : shapes()) {
    for (const int cases : {1, 2, 3, 9, 72}) {
      const Neuron neuron = neurons.at(turn++ % neurons.size());
      const NVMatrix x = random(shape.input.size(), cases),
                     weights = random(shape.weight_rows(), shape.output.channels);
      const NVMatrix dy = random(shape.output.size(), cases),
                     flipped = random(shape.flipped_rows(), shape.group_channels());
      const NVMatrix bias = random(1, shape.output.channels, kWide), before = random(x.rows(), cases);
      for_each_tile({shape, cases}, [&](const ConvOptions& how) {
        const NVMatrix want_inputs = like(dy), want = like(dy), inputs = like(dy), y = like(dy);
        conv_forward(context(), shape, x, weights, &bias, want_inputs, how);
        neuron_forward(context(), neuron, want_inputs, want);
        fused_conv_forward(context(), shape, x, weights, &bias, y, {.neuron = neuron, .neuron_inputs = &inputs}, how);
        ASSERT_TRUE(same(inputs, want_inputs));
        ASSERT_TRUE(same(y, want));
      });
      for_each_tile({shape, cases, true}, [&](const ConvOptions& how) {
        const NVMatrix sum = copy_of(before), want = like(x), dx = copy_of(before);
        conv_flipped_input_grad(context(), shape, dy, flipped, {sum, {.accumulate = true}}, how);
        neuron_backward(context(), neuron, x, sum, want);
        fused_conv_input_grad(context(), shape, dy, flipped, nullptr, {dx, {.accumulate = true}},
                              {.neuron = neuron, .neuron_inputs = &x, .pulls_back = true}, how);
        ASSERT_TRUE(same(dx, want));
      });
    }
  }
}

TEST_P(LongEpilogues, SmallInputGradientsTakeABias) {
  for (const ConvShape& shape : shapes()) {
    const int cases = 21;
    const NVMatrix dy = random(shape.output.size(), cases),
                   flipped = random(shape.flipped_rows(), shape.group_channels());
    const Grid biases = random_grid(1, shape.input.channels, kNarrow);
    const NVMatrix bias = upload(context(), biases, kWide);
    for_each_tile({shape, cases, true}, [&](const ConvOptions& how) {
      const NVMatrix plain = blank(shape.input.size(), cases), dx = like(plain);
      conv_flipped_input_grad(context(), shape, dy, flipped, plain, how);
      fused_conv_input_grad(context(), shape, dy, flipped, &bias, dx, {}, how);
      const Grid raw = values(plain);
      Expected right(raw.rows, cases);
      for (Index i = 0; i < raw.rows * cases; ++i) {
        for (const double term : {raw.values[i], biases(0, i / cases / shape.input.pixels())})
          right.add(i / cases, i % cases, term);
      }
      ASSERT_TRUE(matches(context(), dx, right, 1));
    });
  }
}

class Rearranged : public Fused {
 protected:
  double distance(const NVMatrix& got, const NVMatrix& want) {
    const Grid a = values(got), b = values(want);
    double difference = 0, size = 0;
    for (std::size_t i = 0; i < a.values.size(); ++i) {
      difference += std::pow(a.values[i] - b.values[i], 2);
      size += std::pow(b.values[i], 2);
    }
    return std::sqrt(difference / size);
  }
};

RUN_ON(Rearranged,
       (std::vector<Target>{{Backend::kCpu, kNarrow}, {Backend::kSm80, kNarrow}, {Backend::kSm90, kNarrow}}));

TEST_P(Rearranged, SmallPoolsCanComeFirst) {
  const ImageShape image{6, 7, 9};
  const int cases = 13;
  for (const Neuron neuron : {Neuron{}, Neuron{Kind::kRelu}, Neuron{Kind::kBoundedRelu, 1.3}}) {
    for (const PoolShape& pool : {PoolShape{PoolKind::kMax, image, {4, 5}, {3, 3}, {2, 2}, {-1, -1}},
                                  PoolShape{PoolKind::kMax, image, {3, 4}, {2, 2}, {2, 2}}}) {
      const Norm norm = random_norm(image.channels);
      const NVMatrix x = random(image.size(), cases), dy = random(pool.output().size(), cases);
      const NVMatrix want = like(dy), picked = like(dy), argmax(dy.rows(), cases, DType::kUInt8, device());
      pool_forward(context(), pool, normalised(image, norm, neuron, x), want);
      pool_before_norm(context(), pool, x, &norm.scales, picked, &argmax);
      EXPECT_TRUE(same(normalised(pool.output(), norm, neuron, picked), want));

      const NVMatrix corrections = random(2, image.channels, kWide), spread = like(x), want_dx = like(x), dx = like(x);
      pool_backward(context(), pool, dy, &argmax, spread);
      const BatchNorm whole{.image = image, .neuron = neuron};
      batch_norm_grad_apply(context(), whole, {x, &norm.scales, norm.biases}, {&norm.moments}, spread, corrections,
                            {.x = &want_dx});
      pool_and_norm_backward(context(), pool, norm.with(neuron), corrections, x, dy, argmax, dx);
      EXPECT_TRUE(same(dx, want_dx));

      const NVMatrix want_sums = blank(image.channels, 2, kWide), sums = like(want_sums);
      batch_norm_grad_sums(context(), whole, {x, &norm.scales, norm.biases}, {&norm.moments}, spread, want_sums);
      batch_norm_grad_sums(context(), {.image = pool.output(), .neuron = neuron}, {picked, &norm.scales, norm.biases},
                           {&norm.moments}, dy, sums);
      // Where windows overlap, the separate kernels round a pixel's gradient once more.
      EXPECT_LT(distance(sums, want_sums), 2 * unit_roundoff(kNarrow));
    }
  }
}

// With scales and deviations that are powers of two, one rounding more or less changes nothing.
TEST_P(Rearranged, SmallShortcutsAreNormalisedAsTheyAreAdded) {
  for (const auto& [image, cases] : {std::pair{ImageShape{5, 3, 7}, 13}, {ImageShape{2, 40, 41}, 83}}) {
    const BatchNorm whole{.image = image, .statistics = Statistics::kOfBatch, .neuron = {Kind::kRelu}};
    const Norm norm = random_norm(image.channels);
    Grid moments = random_grid(2, image.channels, kNarrow), scales(1, image.channels);
    for (int c = 0; c < image.channels; ++c) std::tie(moments(1, c), scales(0, c)) = std::pair(1 << c, c % 2 - 0.5);
    const Norm other{upload(context(), moments, kWide), upload(context(), scales, kWide),
                     nvmatrix::clone(context(), random(1, image.channels), kWide)};
    const Normalising of_shortcut = other.with();
    const NVMatrix x = random(image.size(), cases), shortcut = random(image.size(), cases), want = like(x);
    const NVMatrix stored = normalised(image, other, {}, shortcut), at_once = like(x), applied = like(x);
    const NVMatrix means = like(norm.scales), variances = like(means);
    const BatchNormInputs inputs{x, &norm.scales, norm.biases};
    batch_norm_forward(context(), whole, inputs, means, variances, &stored, want, {&norm.moments});
    batch_norm_forward(context(), whole, inputs, means, variances, &shortcut, at_once, {}, &of_shortcut);
    batch_norm_apply(context(), whole, inputs, &shortcut, applied, {&norm.moments}, &of_shortcut);
    EXPECT_TRUE(same(at_once, want));
    EXPECT_TRUE(same(applied, want));
  }
}

TEST_P(Rearranged, SmallGroupsMerge) {
  const ConvShape shape = shape_of({60, 4, 5}, 90, 3, 1, 1, 30), merged = with_merged_groups(shape);
  ASSERT_EQ(merged.groups, 2);
  const NVMatrix x = random(shape.input.size(), 9), dy = random(shape.output.size(), 9),
                 weights = random(shape.weight_rows(), 90);
  const NVMatrix spread = blank(merged.weight_rows(), 90), want = like(dy), y = like(dy);
  spread_weights(context(), shape, weights, spread);
  conv_forward(context(), shape, x, weights, nullptr, want, options());
  conv_forward(context(), merged, x, spread, nullptr, y, options());
  EXPECT_TRUE(matches(context(), y, values(want), 2 * unit_roundoff(kNarrow)));
  const NVMatrix want_dw = random(weights.rows(), 90, kWide), dw = copy_of(want_dw),
                 spread_dw = blank(spread.rows(), 90, kWide);
  conv_weight_grad(context(), shape, x, dy, want_dw, true, options());
  conv_weight_grad(context(), merged, x, dy, spread_dw, false, options());
  pick_weights(context(), shape, spread_dw, dw, true);
  EXPECT_LT(distance(dw, want_dw), std::sqrt(180) * unit_roundoff(kWide));
}

// Against the separate operations in float32. The input has the mean of a ReLU's output, which the sums must cancel.
TEST_P(Rearranged, SmallGramMatricesGiveTheMomentsAndTheGradients) {
  const int channels = 19, filters = 43, cases = 11;
  const ConvShape shape = shape_of({channels, 5, 3}, filters, 1, 1, 0),
                  square = shape_of(shape.input, channels, 1, 1, 0);
  const BatchNorm norm{.image = shape.output, .statistics = Statistics::kOfBatch};
  const auto wide = [&](const NVMatrix& matrix) { return nvmatrix::clone(context(), matrix, kWide); };
  const auto row = [&](Index cols) { return blank(1, cols, kWide); };
  const NVMatrix a = blank(shape.input.size(), cases), weights = random(channels, filters),
                 dy = random(shape.output.size(), cases);
  const NVMatrix offsets = upload(context(), Grid(1, a.rows(), 2.0), kWide), stored = row(filters);
  affine(context(), random(a.rows(), cases), 1, &offsets, {a, {.rectify = true}});
  Norm got = random_norm(filters);

  const NVMatrix z = blank(dy.rows(), cases, kWide), dz = like(z), moments = like(got.moments), want_da = wide(a);
  const NVMatrix want_dw = blank(channels, filters, kWide), want_dscales = row(filters), want_dbiases = row(filters);
  conv_forward(context(), shape, wide(a), wide(weights), nullptr, z);
  batch_norm_forward(context(), norm, {z, &got.scales, got.biases}, stored, stored, nullptr, like(z), {&moments});
  batch_norm_backward(context(), norm, {z, &got.scales, got.biases}, {&moments}, wide(dy),
                      {.x = &dz, .scales = &want_dscales, .biases = &want_dbiases});
  conv_input_grad(context(), shape, dz, wide(weights), want_da);
  conv_weight_grad(context(), shape, wide(a), dz, want_dw);

  const NVMatrix gram = blank(channels, channels, kWide), input_sums = row(channels), covariances = like(want_dw);
  const NVMatrix sums = blank(filters, 2, kWide), shifts = row(filters), products = like(want_dw),
                 dy_sums = row(filters);
  const GramOperands operands{weights, input_sums, covariances, shape.output.pixels() * cases};
  conv_weight_grad(context(), square, a, a, gram, false, options());
  reduce_rows(context(), nvmatrix::Reduction::kSum, a, input_sums);
  gram_norm_sums(context(), operands, gram, sums, shifts);
  batch_norm_finish(context(), norm, cases, &sums, &shifts, stored, stored, got.moments);

  const NVMatrix corrections = like(moments), dw = like(want_dw), dscales = row(filters), dbiases = row(filters);
  const NVMatrix flipped = blank(filters, channels), pulled = like(weights), mixing = blank(channels, channels),
                 bias = row(channels), da = like(a);
  conv_weight_grad(context(), shape, a, dy, products, false, options());
  reduce_rows(context(), nvmatrix::Reduction::kSum, dy, dy_sums);
  gram_norm_grad_sums(context(), operands, products, dy_sums, sums);
  batch_norm_grad_finish(context(), norm, cases, sums, got.moments, {.scales = &dscales, .biases = &dbiases},
                         corrections);
  gram_norm_grads(context(), operands, got.with(), corrections, products, {&dw, false, flipped, pulled});
  gemm(context(), pulled, weights, mixing, {.transpose_b = true});
  gram_norm_bias(context(), operands, corrections, flipped, mixing, bias);
  conv_forward(context(), square, a, mixing, &bias, da, options());
  conv_forward(context(), shape_of(shape.output, channels, 1, 1, 0), dy, flipped, nullptr, {da, {.accumulate = true}},
               options());

  // The sums have `count` terms, and the means that they cancel are up to three times the deviations.
  const double of_sums = 9 * std::sqrt(static_cast<double>(operands.count)) * unit_roundoff(kWide);
  EXPECT_LT(distance(got.moments.slice_rows(0, 1), moments.slice_rows(0, 1)), of_sums);
  EXPECT_LT(distance(got.moments.slice_rows(1, 2), moments.slice_rows(1, 2)), of_sums);
  EXPECT_LT(distance(dw, want_dw), of_sums);
  EXPECT_LT(distance(dscales, want_dscales), of_sums);
  EXPECT_LT(distance(dbiases, want_dbiases), of_sums);
  EXPECT_LT(distance(da, want_da), unit_roundoff(kNarrow));
}

}  // namespace
}  // namespace cudaconv
