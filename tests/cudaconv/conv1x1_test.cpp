// The fused 1x1 kernels, against sums in float64 and against the separate batch norm kernels.
#include "cudaconv/gpu/resident_plan.h"
#include "cudaconv/neurons/forms.h"
#include "tests/cudaconv/fused.h"

namespace cudaconv {
namespace {

struct Layer {
  int channels, filters, cases;
  int side = 3;

  ConvShape shape() const { return shape_of({channels, side, side + 1}, filters, 1, 1, 0); }
  std::string name() const { return nvmatrix::concat(channels, " to ", filters, ", ", cases, " cases"); }
};

// One for each kernel, with channels, filters and cases that fill nothing.
const std::vector<Layer> kLayers{{150, 21, 13},  {5, 3, 1},     {70, 64, 24},  {201, 90, 5},
                                 {130, 127, 67}, {24, 144, 16}, {33, 190, 11}, {66, 250, 9}};

// Each block takes more steps than it has stages.
const Layer kLongLayer{18, 10, 70, 60};

class Conv1x1 : public Fused {
 protected:
  template <class Check>
  void for_each_plan(const std::vector<resident::Plan>& plans, const Check& check) {
    for (int i = 0; i < std::ssize(plans) && !HasFailure(); ++i) {
      SCOPED_TRACE(nvmatrix::concat("plan ", i));
      check(options(i));
    }
  }

  Index shared_bytes() { return resident::multiprocessor_bytes(device()); }

  std::vector<resident::Plan> backward_plans(const ConvShape& shape, bool through_norm = false, bool has_dw = true) {
    return resident::backward_plans(GetParam().backend, shape, through_norm, has_dw, shared_bytes());
  }

  // Of weights by images, or with `backward` of their transpose.
  Expected product(const ConvShape& shape, const Grid& weights, const NVMatrix& images, bool backward) {
    const Grid in = values(images);
    const Index columns = shape.input.pixels() * in.cols;
    Expected out((backward ? shape.input : shape.output).size(), in.cols);
    for (Index i = 0; i < weights.rows * weights.cols * columns; ++i) {
      const Index column = i % columns, c = i / columns / weights.cols, f = i / columns % weights.cols;
      const Index place = (backward ? c : f) * columns + column;
      out.add(place / in.cols, place % in.cols, weights(c, f) * in.values[(backward ? f : c) * columns + column]);
    }
    return out;
  }

  std::pair<Expected, Expected> parameter_grads(const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy) {
    const Grid in = values(x), out = values(dy);
    const Index columns = shape.input.pixels() * in.cols;
    Expected dw(shape.input.channels, shape.output.channels), db(1, shape.output.channels);
    for (Index i = 0; i < std::ssize(out.values); ++i) {
      db.add(0, i / columns, out.values[i]);
      for (int c = 0; c < shape.input.channels; ++c)
        dw.add(c, i / columns, in.values[c * columns + i % columns] * out.values[i]);
    }
    return {dw, db};
  }

  void check_forward(const Layer& layer, Neuron neuron) {
    SCOPED_TRACE(layer.name());
    const ConvShape shape = layer.shape();
    const Norm norm = random_norm(layer.channels);
    const NVMatrix x = random(shape.input.size(), layer.cases), weights = random(layer.channels, layer.filters);
    const Normalising before = norm.with(neuron);
    const NVMatrix a = normalised(shape.input, norm, neuron, x);
    const Expected want = product(shape, values(weights), a, false);
    for_each_plan(resident::forward_plans(GetParam().backend, shape, shared_bytes()), [&](const ConvOptions& how) {
      const NVMatrix y = blank(shape.output.size(), layer.cases);
      const NVMatrix sums = blank(layer.filters, 2 * conv1x1_sum_parts(layer.filters), kWide);
      conv1x1_forward(context(), shape, x, &before, weights, y, &sums, how);
      ASSERT_TRUE(matches(context(), y, want));
      expect_sums(sums, y);
      const NVMatrix plain = like(y);
      conv1x1_forward(context(), shape, a, nullptr, weights, plain, nullptr, how);
      ASSERT_TRUE(same(plain, y));
    });
  }

  void check_backward(const Layer& layer, Neuron neuron) {
    SCOPED_TRACE(layer.name());
    const ConvShape shape = layer.shape();
    const Norm norm = random_norm(layer.channels);
    const Normalising before = norm.with(neuron);
    const NVMatrix x = random(shape.input.size(), layer.cases), dy = random(shape.output.size(), layer.cases);
    const NVMatrix weights = random(layer.channels, layer.filters), addend = random(x.rows(), layer.cases);
    const NVMatrix corrections = random(2, layer.channels, kWide);
    const Expected want_da = product(shape, values(weights), dy, true);
    const auto want = parameter_grads(shape, normalised(shape.input, norm, neuron, x), dy);
    for_each_plan(backward_plans(shape), [&](const ConvOptions& how) {
      const NVMatrix da = like(x), dw = blank(layer.channels, layer.filters, kWide),
                     db = blank(1, layer.filters, kWide);
      conv1x1_backward(context(), shape,
                       {.x = x, .weights = weights, .dy = dy, .before = &before, .dw = &dw, .db = &db, .dx = &da}, how);
      ASSERT_TRUE(matches(context(), da, want_da));
      ASSERT_TRUE(matches(context(), dw, want.first));
      ASSERT_TRUE(matches(context(), db, want.second));

      const NVMatrix sums = blank(layer.channels, 2 * conv1x1_sum_parts(layer.channels), kWide), again = like(dw);
      conv1x1_backward(context(), shape,
                       {.x = x, .weights = weights, .dy = dy, .before = &before, .dw = &again, .x_sums = &sums}, how);
      ASSERT_TRUE(same(again, dw));
      expect_grad_sums(sums, norm, x, through_neuron(shape.input, norm, neuron, x, da));
    });
    for_each_plan(backward_plans(shape, false, false), [&](const ConvOptions& how) {
      const NVMatrix da = like(x), want_dx = like(x), dx = like(x);
      conv1x1_backward(context(), shape, {.x = x, .weights = weights, .dy = dy, .dx = &da}, how);
      ASSERT_TRUE(matches(context(), da, want_da));
      batch_norm_grad_apply(context(), {.image = shape.input, .neuron = neuron}, {x, &norm.scales, norm.biases},
                            {&norm.moments}, da, corrections, {.x = &want_dx, .x_addend = &addend});
      conv1x1_backward(context(), shape,
                       {.x = x,
                        .weights = weights,
                        .dy = dy,
                        .before = &before,
                        .x_corrections = &corrections,
                        .dx = &dx,
                        .addend = &addend},
                       how);
      ASSERT_TRUE(same(dx, want_dx));
    });
  }
};

RUN_ON(Conv1x1, (std::vector<Target>{{Backend::kSm80, kNarrow}, {Backend::kSm90, kNarrow}}));

TEST_P(Conv1x1, SmallImagesAreNormalisedAsTheyAreLoaded) {
  for (const Layer& layer : kLayers) check_forward(layer, {Kind::kBoundedRelu, 1.3});
  check_forward({100, 70, 21}, {Kind::kRelu});
}

TEST_P(Conv1x1, SmallGradientsGoBackThroughTheNormBefore) {
  for (const Layer& layer : kLayers) check_backward(layer, {Kind::kBoundedRelu, 1.3});
}

TEST_P(Conv1x1, BlocksTakeManySteps) {
  check_forward(kLongLayer, {Kind::kRelu});
  check_backward(kLongLayer, {Kind::kRelu});
}

TEST_P(Conv1x1, EveryNeuronIsTakenOrRefused) {
  for (const NeuronForm& form : registered_neurons()) {
    for (const Layer& layer : {Layer{20, 9, 6}, Layer{20, 65, 6}}) {
      const Neuron neuron{form.kind, 0.3, 1};
      if (conv1x1_applies(layer.shape(), form.kind)) {
        check_forward(layer, neuron);
        check_backward(layer, neuron);
      } else {
        EXPECT_ERROR(OperandError, check_forward(layer, neuron), "cannot apply this neuron");
      }
    }
  }
}

TEST_P(Conv1x1, SmallGradientsComeBackThroughTheNormAfter) {
  for (const Layer& layer : kLayers) {
    SCOPED_TRACE(layer.name());
    const ConvShape shape = layer.shape();
    const Norm norm = random_norm(layer.filters);
    const Normalising after = norm.with();
    const NVMatrix x = random(shape.input.size(), layer.cases), weights = random(layer.channels, layer.filters);
    const NVMatrix y = random(shape.output.size(), layer.cases), dy = random(y.rows(), layer.cases), inner = like(y);
    const NVMatrix corrections = random(2, layer.filters, kWide);
    batch_norm_grad_apply(context(), {shape.output}, {y, &norm.scales, norm.biases}, {&norm.moments}, dy, corrections,
                          {.x = &inner});
    const Expected want_dx = product(shape, values(weights), inner, true);
    const Expected want_dw = parameter_grads(shape, x, inner).first;
    for_each_plan(backward_plans(shape, true), [&](const ConvOptions& how) {
      const NVMatrix dx = like(x), dw = blank(layer.channels, layer.filters, kWide);
      conv1x1_backward(context(), shape,
                       {.x = x,
                        .weights = weights,
                        .dy = dy,
                        .after = &after,
                        .y = &y,
                        .y_corrections = &corrections,
                        .dw = &dw,
                        .dx = &dx},
                       how);
      // A term may have been rounded the other way.
      ASSERT_TRUE(matches(context(), dx, want_dx, 1));
      ASSERT_TRUE(matches(context(), nvmatrix::clone(context(), dw, kNarrow), want_dw, 1));
    });

    Grid scaled = values(weights);
    const Grid scales = values(norm.scales), moments = values(norm.moments);
    for (Index i = 0; i < std::ssize(scaled.values); ++i)
      scaled.values[i] *= scales(0, i % layer.filters) * moments(1, i % layer.filters);
    for_each_plan(backward_plans(shape), [&](const ConvOptions& how) {
      const NVMatrix dx = like(x), dw = blank(layer.channels, layer.filters, kWide);
      conv1x1_backward(context(), shape, {.x = x, .weights = weights, .dy = dy, .after = &after, .dw = &dw, .dx = &dx},
                       how);
      ASSERT_TRUE(matches(context(), dx, product(shape, scaled, dy, true), 1));
      ASSERT_TRUE(matches(context(), dw, parameter_grads(shape, x, dy).first));
    });
  }
}

TEST_P(Conv1x1, SmallGradientsAccumulateAndMask) {
  const Layer layer{77, 30, 19};
  const ConvShape shape = layer.shape();
  const NVMatrix x = whole_numbers(shape.input.size(), layer.cases),
                 dy = whole_numbers(shape.output.size(), layer.cases);
  const NVMatrix weights = whole_numbers(layer.channels, layer.filters), signs = signs_of(x);
  for (const bool accumulate : {false, true}) {
    const NVMatrix want_dx = random(x.rows(), layer.cases), dx = copy_of(want_dx);
    const NVMatrix want_dw = whole_numbers(layer.channels, layer.filters, kWide), dw = copy_of(want_dw);
    conv_input_grad(context(), shape, dy, weights, {want_dx, {.accumulate = accumulate, .gate = &x}}, options());
    conv_weight_grad(context(), shape, x, dy, want_dw, accumulate, options());
    conv1x1_backward(context(), shape,
                     {.x = x,
                      .weights = weights,
                      .dy = dy,
                      .dw = &dw,
                      .accumulate_parameters = accumulate,
                      .dx = &dx,
                      .addend = accumulate ? &dx : nullptr,
                      .mask = accumulate ? nullptr : &x,
                      .signs = accumulate ? &signs : nullptr},
                     options());
    EXPECT_TRUE(same(dx, want_dx));
    EXPECT_TRUE(same(dw, want_dw));
  }
}

TEST_P(Conv1x1, SmallStripsGiveWhatPlainImagesDo) {
  const Layer layer{40, 20, 11, 6};
  const ConvShape shape = layer.shape();
  const StripLayout layout{3, layer.cases};
  const ConvShape strip = shape_of(layout.strip_of(shape.input), layer.filters, 1, 1, 0);
  const Norm norm = random_norm(layer.channels);
  const Normalising before = norm.with({Kind::kRelu});
  const NVMatrix x = random(shape.input.size(), layer.cases), weights = random(layer.channels, layer.filters);
  const NVMatrix a = normalised(shape.input, norm, before.neuron, x), dy = random(shape.output.size(), layer.cases);
  const NVMatrix x_strips = folded(shape.input, layout, x), dy_strips = folded(shape.output, layout, dy);
  const NVMatrix y = like(dy_strips), dx = like(x_strips), dw = blank(layer.channels, layer.filters, kWide);
  const NVMatrix sums = blank(layer.filters, 2 * conv1x1_sum_parts(layer.filters), kWide);
  conv1x1_forward(context(), strip, x_strips, &before, weights, y, &sums, options(), layout);
  EXPECT_TRUE(matches(context(), unfolded(shape.output, layout, y), product(shape, values(weights), a, false)));
  expect_sums(sums, unfolded(shape.output, layout, y));
  conv1x1_backward(context(), strip,
                   {.x = x_strips, .weights = weights, .dy = dy_strips, .before = &before, .dw = &dw, .dx = &dx},
                   options(), layout);
  EXPECT_TRUE(matches(context(), unfolded(shape.input, layout, dx), product(shape, values(weights), dy, true)));
  EXPECT_TRUE(matches(context(), dw, parameter_grads(shape, a, dy).first));
}

TEST_P(Conv1x1, OtherLayersAndOperandsAreRefused) {
  const NVMatrix x = random(96, 4), weights = random(8, 300), dy = random(3600, 4), dx = like(x);
  const Conv1x1Grads grads{.x = x, .weights = weights, .dy = dy, .dx = &dx};
  EXPECT_ERROR(OperandError, conv1x1_backward(context(), Layer{8, 300, 4}.shape(), grads, options()), "has 0 plans");
  EXPECT_ERROR(OperandError, conv1x1_backward(context(), shape_of({8, 3, 4}, 300, 3, 1, 1), grads, options()),
               "no fused 1x1 kernel takes");
  EXPECT_ERROR(OperandError,
               conv1x1_backward(context(), Layer{8, 300, 4}.shape(), {.x = x, .weights = weights, .dy = dy, .y = &dy},
                                options()),
               "cannot take these operands together");
}

// So that the test above runs each of the kernels.
TEST(Conv1x1Plans, EveryTestedLayerHasOneOnSm90) {
  for (const Layer& layer : kLayers)
    EXPECT_TRUE(has_conv1x1_backward(Backend::kSm90, layer.shape(), layer.cases, true));
  for (const int filters : resident::kFilterCounts) {
    EXPECT_TRUE(std::ranges::any_of(
        kLayers, [&](const Layer& layer) { return resident::padded_filters(layer.shape()) == filters; }));
  }
}

}  // namespace
}  // namespace cudaconv
