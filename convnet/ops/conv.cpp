#include "convnet/ops/conv.h"

#include "cudaconv/dense_layouts.h"
#include "cudaconv/flip_weights.h"
#include "cudaconv/fused_conv.h"

namespace convnet::op {

using cudaconv::is_late_neuron;
using cudaconv::LongEpilogue;

namespace {

// On sm90 it takes as long for a tile's empty rows as for the others.
bool late_neuron_pays(Backend backend, int rows) {
  constexpr int kTileRows = 64;
  return backend != Backend::kSm90 || 3 * Index{rows} >= 2 * nvmatrix::round_up<Index>(rows, kTileRows);
}

Slots slots_on_packs(Tensor bias) {
  if (bias) return {Slot::kAdd, Slot::kPrologueNeuron};
  return {Slot::kNormalise, Slot::kAdd, Slot::kPrologueNeuron};
}

// Calls kernel(output, epilogue).
template <class Kernel>
void run_on_packs(const Launch& on, const Result& result, const Kernel& kernel) {
  const auto* by = find_step<step::Normalise>(result.after);
  const auto* add = find_step<step::Add>(result.after);
  const auto* neuron = find_step<step::Neuron>(result.after);
  const auto normalising = by != nullptr ? std::optional(on.normalising(*by, {})) : std::nullopt;
  kernel(cudaconv::Output(on[result], {.accumulate = result.accumulate}),
         LongEpilogue{.normalise = normalising ? &*normalising : nullptr,
                      .addend = add != nullptr ? &on[add->other] : nullptr,
                      .neuron = neuron != nullptr ? neuron->neuron : cudaconv::Neuron{}});
}

}  // namespace

double conv_flops(const cudaconv::ConvShape& shape, const TensorInfo& images, bool packs_channels,
                  cudaconv::StripLayout strips) {
  const Index cases =
      strips ? Index{strips.count} * strips.cases : images.cols / (packs_channels ? cudaconv::kPackedChannels : 1);
  return 2.0 * static_cast<double>(shape.bank_rows()) * static_cast<double>(shape.output.size() * cases);
}

// It takes one neuron, of either kind.
Slots ConvFprop::epilogue(Backend backend) const {
  if (packs_channels) return slots_on_packs(bias);
  if (!has_long_epilogue(backend, shape)) return output_slots();
  Slots slots{Slot::kAdd, Slot::kReluWithSigns};
  if (!bias) slots.insert(slots.begin(), {Slot::kSums, Slot::kNormalise});
  const auto* neuron = find_step<step::Neuron>(y.after);
  if (neuron == nullptr ? late_neuron_pays(backend, shape.group_filters()) : is_late_neuron(neuron->neuron.kind))
    slots.push_back(Slot::kLateNeuron);
  return slots;
}

Index ConvFprop::sum_parts() { return cudaconv::kConvSumParts; }

void ConvFprop::run(const Launch& on) const {
  if (packs_channels) {
    return run_on_packs(on, y, [&](const auto& output, const auto& epilogue) {
      convolve_channel_packs(on.context, shape, false, on[x], on[weights], on.optional(bias), output, epilogue,
                             on.conv);
    });
  }
  if (!strips && fit(y.after, output_slots()))
    return cudaconv::conv_forward(on.context, shape, on[x], on[weights], on.optional(bias), on.output(y), on.conv);
  const auto* sums = find_step<step::Sums>(y.after);
  const auto* by = find_step<step::Normalise>(y.after);
  const auto* add = find_step<step::Add>(y.after);
  const auto* neuron = find_step<step::Neuron>(y.after);
  const auto normalising = by != nullptr ? std::optional(on.normalising(*by, {})) : std::nullopt;
  LongEpilogue epilogue{.sums = sums != nullptr ? &on[sums->sums] : nullptr,
                        .normalise = normalising ? &*normalising : nullptr,
                        .addend = add != nullptr ? &on[add->other] : nullptr,
                        .signs = neuron != nullptr ? on.optional(neuron->signs) : nullptr};
  cudaconv::Output output = on.output(y);
  if (neuron != nullptr && is_late_neuron(neuron->neuron.kind)) {
    epilogue.neuron = neuron->neuron;
    epilogue.neuron_inputs = on.optional(neuron->kept);
    output.epilogue.rectify = false;
  }
  fused_conv_forward(on.context, shape, on[x], on[weights], on.optional(bias), output, epilogue, on.conv, strips);
}

void ConvPoolFprop::run(const Launch& on) const {
  cudaconv::conv_pool_forward(on.context, shape, pool, on[x], on[weights], on.optional(bias), on.output(y),
                              on.optional(argmax), on.conv);
}

void FlipWeights::run(const Launch& on) const {
  std::vector<cudaconv::WeightsToFlip> layers;
  layers.reserve(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) layers.push_back({shapes[i], on[weights[i]], on[flipped[i]]});
  cudaconv::flip_weights(on.context, layers);
}

// Where it has a long epilogue, the weights are flipped before it is run.
Slots ConvDgrad::epilogue(Backend backend) const {
  if (packs_channels) return slots_on_packs(bias);
  if (!has_long_epilogue(backend, shape)) return {Slot::kReluMask};
  if (const auto* grad = find_step<step::NeuronGrad>(dx.after))
    return {is_late_neuron(grad->neuron.kind) ? Slot::kLateNeuronGrad : Slot::kReluMask};
  if (!dx.after.empty()) return {Slot::kSignMask};
  Slots slots{Slot::kReluMask, Slot::kSignMask};
  if (late_neuron_pays(backend, shape.group_channels())) slots.push_back(Slot::kLateNeuronGrad);
  if (!bias) slots.push_back(Slot::kNormGradSums);
  return slots;
}

Index ConvDgrad::bytes_spared(const Tensors& tensors) const {
  if (!adds_where_reached) return 0;
  const auto* mask = find_step<step::SignMask>(dx.after);
  const Index whole = 2 * tensors[dx].bytes() + (mask != nullptr ? tensors[mask->signs].bytes() : 0);
  return whole - whole / shape.input.pixels() * std::min(shape.output.pixels(), shape.input.pixels());
}

void ConvDgrad::run(const Launch& on) const {
  if (packs_channels) {
    return run_on_packs(on, dx, [&](const auto& output, const auto& epilogue) {
      convolve_channel_packs(on.context, shape, true, on[dy], on[weights], on.optional(bias), output, epilogue,
                             on.conv);
    });
  }
  const auto run_long = [&](const cudaconv::Output& output, const LongEpilogue& epilogue) {
    fused_conv_input_grad(on.context, shape, on[dy], on[weights], on.optional(bias), output, epilogue, on.conv, strips);
  };
  if (const auto* mask = find_step<step::SignMask>(dx.after); mask != nullptr || adds_where_reached) {
    return run_long(on.output(dx), {.signs = mask != nullptr ? &on[mask->signs] : nullptr,
                                    .masks_by_signs = mask != nullptr,
                                    .only_where_reached = adds_where_reached});
  }
  if (const auto* grad = find_step<step::NeuronGrad>(dx.after); grad != nullptr && is_late_neuron(grad->neuron.kind)) {
    return run_long({on[dx], {.accumulate = dx.accumulate}},
                    {.neuron = grad->neuron, .neuron_inputs = &on[grad->saved], .pulls_back = true});
  }
  if (const auto* sums = find_step<step::NormGradSums>(dx.after)) {
    const cudaconv::Normalising norm = on.normalising(sums->by, sums->neuron);
    return run_long(on[dx], {.sums = &on[sums->sums], .normalise = &norm, .norm_inputs = &on[sums->x]});
  }
  if (bias || strips) return run_long(on.output(dx), {});
  const auto kernel = weights_are_flipped ? cudaconv::conv_flipped_input_grad : cudaconv::conv_input_grad;
  kernel(on.context, shape, on[dy], on[weights], on.output(dx), on.conv);
}

Slots PackedEpilogue::epilogue(Backend /*backend*/) const { return slots_on_packs(bias); }

void PackedEpilogue::run(const Launch& on) const {
  run_on_packs(on, y, [&](const auto& output, const auto& epilogue) {
    finish_channel_packs(on.context, image, on[x], on.optional(bias), output, epilogue, on.conv);
  });
}

void ConvWgrad::run(const Launch& on) const {
  if (dbias || strips) {
    fused_conv_weight_grad(on.context, shape, on[x], on[dy], on[dw], on.optional(dbias), dw.accumulate, on.conv,
                           strips);
  } else {
    cudaconv::conv_weight_grad(on.context, shape, on[x], on[dy], on[dw], dw.accumulate, on.conv);
  }
}

}  // namespace convnet::op
