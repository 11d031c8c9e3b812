#include "cudaconv/batch_norm.h"

#include "convnet/layers/registry.h"
#include "convnet/layers/weighted.h"
#include "convnet/plan/layer_pass.h"

namespace convnet {
namespace {

using cudaconv::Statistics;

void run_forward(const OpCall& op) {
  using Slot = meaning::BatchNorm;
  cudaconv::batch_norm_forward(op.context, op.meaning<Slot>().norm,
                               {op.in(Slot::kX), op.optional_in(Slot::kScales), op.in(Slot::kBiases)},
                               op.in(Slot::kMeans), op.in(Slot::kVariances), op.optional_in(Slot::kResidual), op.out(),
                               {op.optional_side(Slot::kMoments), op.optional_side(Slot::kSigns)});
}

void run_backward(const OpCall& op, bool accumulate_parameters) {
  using Slot = meaning::BatchNormGrad;
  cudaconv::batch_norm_backward(
      op.context, op.meaning<Slot>().norm, {op.in(Slot::kX), op.optional_in(Slot::kScales), op.in(Slot::kBiases)},
      {&op.in(Slot::kMoments), op.optional_in(Slot::kSigns)}, op.in(Slot::kDy),
      {op.optional_out(), op.optional_side(Slot::kResidualGrad), op.optional_side(Slot::kScalesGrad),
       op.optional_side(Slot::kBiasesGrad), accumulate_parameters});
}

class BatchNormLayer final : public Layer {
 public:
  explicit BatchNormLayer(const LayerSetup& setup)
      : norm_{setup.inputs.front().shape.image, setup.options.real("epsilon"), setup.options.real("keep")},
        frozen_(setup.options.flag("frozen")),
        has_scales_(setup.options.flag("scales")) {
    if (norm_.epsilon < std::numeric_limits<float>::min()) setup.options.fail("epsilon", "epsilon must be above 0");
    info_.title = "batch-normalization";
    info_.output = setup.inputs.front().shape;
    const Index channels = norm_.image.channels;
    info_.parameters.push_back(read_vector(setup.options, "biases", channels, 1, setup.options.real("initB")));
    for (const auto& [name, initial] : {std::pair{"means", 0}, {"variances", 1}}) {
      ParameterSpec& statistic = info_.parameters.emplace_back();
      statistic.name = name;
      statistic.is_bias = statistic.is_statistic = true;
      statistic.rows = channels;
      statistic.initial = initial;
    }
    if (has_scales_) {
      info_.parameters.push_back(read_vector(setup.options, "scales", channels, 1, setup.options.real("initScale")));
    }
  }

  void forward(LayerPass& pass) const override {
    const cudaconv::BatchNorm norm = norm_for(pass);
    const Tensor moments =
        pass.has_backward() ? pass.keep(pass.temporary(2, norm_.image.channels, real_dtype(pass.storage()))) : Tensor{};
    const Tensor means = pass.parameter(kMeans);
    const Tensor variances = pass.parameter(kVariances);
    Op& op = pass.add("forward", {pass.output()},
                      {pass.input(0), scales(pass), pass.parameter(kBiases), means, variances, {}}, run_forward);
    op.has_epilogue = false;
    op.meaning = meaning::BatchNorm{norm};
    op.side_results = {moments, {}};
    if (norm.statistics != Statistics::kOfBatchAndStored) return;
    op.side_results.insert(op.side_results.end(), {means, variances});
    pass.note_moved(kMeans);
    pass.note_moved(kVariances);
  }

  void backward(LayerPass& pass) const override {
    const Target biases = pass.vector_grad(kBiases);
    const Target scales_grad = has_scales_ ? pass.vector_grad(kScales) : Target{};
    const Target dx = pass.wants_grad(0) ? pass.input_grad(0) : Target{};
    const Tensor written = dx.accumulate ? pass.temporary_like(dx.tensor) : dx.tensor;
    Op& op = pass.add("backward", {written},
                      {pass.input(0), scales(pass), pass.parameter(kBiases), pass.kept(0), {}, pass.output_grad()},
                      [accumulate = biases.accumulate](const OpCall& call) { run_backward(call, accumulate); });
    op.has_epilogue = false;
    op.meaning = meaning::BatchNormGrad{norm_for(pass)};
    op.side_results = {scales_grad.tensor, biases.tensor, {}};
    if (dx.accumulate) pass.add_scaled("backward", dx, written, 1);
  }

 private:
  enum Parameters : std::uint8_t { kBiases, kMeans, kVariances, kScales };

  Tensor scales(const LayerPass& pass) const { return has_scales_ ? pass.parameter(kScales) : Tensor{}; }

  cudaconv::BatchNorm norm_for(const LayerPass& pass) const {
    cudaconv::BatchNorm norm = norm_;
    if (pass.training() && !frozen_)
      norm.statistics = pass.updates() ? Statistics::kOfBatchAndStored : Statistics::kOfBatch;
    return norm;
  }

  cudaconv::BatchNorm norm_;
  bool frozen_, has_scales_;
};

}  // namespace

LayerTypes batch_norm_types() {
  return {{"batchnorm",
           "Normalises each channel, or each value of a flat input, and then scales and shifts it. Training takes the "
           "minibatch's mean and variance; tests and a frozen layer take their running averages. The scales learn as "
           "the biases do.",
           1, 1,
           Keys{Key::real("epsilon", "added to the variance").from(0).otherwise("0.00001"),
                Key::real("keep", "the share of the running averages that a step keeps")
                    .range(0, 1)
                    .parameter()
                    .otherwise("0.9"),
                Key::flag("scales", "whether it has scales; otherwise they are all 1").otherwise("true"),
                Key::real("initScale", "the value that the scales start as").otherwise("1"),
                Key::real("initB", "the value that the biases start as").otherwise("0")} +
               vector_keys(),
           make_layer<BatchNormLayer>}};
}

}  // namespace convnet
