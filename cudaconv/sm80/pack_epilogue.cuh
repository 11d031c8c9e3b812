// What an FpropKernel does to a pack of results on its way out.
#pragma once

#include "cudaconv/gpu/fprop_problem.h"
#include "cudaconv/kernel/bias.h"
#include "cudaconv/kernel/late_neuron.h"
#include "cudaconv/kernel/normalising.h"
#include "cudaconv/kernel/signs.h"
#include "cudaconv/sm80/engine.cuh"

namespace cudaconv::sm80 {

struct PackEpilogue {
  PackEpilogue(const FpropProblem& problem, const FpropOperands& operands, const Output& out)
      : result(&out.matrix),
        operand(out.epilogue.accumulate               ? &out.matrix
                : operands.epilogue.addend != nullptr ? operands.epilogue.addend
                                                      : out.epilogue.mask()),
        bias(operands.bias, problem.target()),
        normalise(operands.epilogue.normalise),
        neuron(operands.epilogue),
        clamp(out.epilogue.rectify                       ? Neuron{Neuron::Kind::kRelu}
              : Clamp::is(operands.epilogue.neuron.kind) ? operands.epilogue.neuron
                                                         : Neuron{}),
        signs(data_of<std::uint8_t>(operands.epilogue.signs)),
        adds(out.epilogue.accumulate || operands.epilogue.addend != nullptr),
        masks_by_signs(operands.epilogue.masks_by_signs),
        bias_follows_pixels(operands.bias != nullptr && operands.bias->size() != problem.target().channels) {}

  /// What a channel's sums are multiplied by, and what is then added. Biases that follow pixels are not in it.
  __device__ __forceinline__ float2 gain_and_shift(int channel) const { return gain_and_shift(loaded_norm(channel)); }

  // The same in two halves, so that a kernel need not wait for the loads.

  __device__ __forceinline__ NormalisingRef::Channel loaded_norm(int channel) const {
    if (normalise) return normalise.loaded(channel);
    return {0, 1, 1, bias_follows_pixels ? 0 : bias.get(channel, 0)};
  }

  __device__ __forceinline__ float2 gain_and_shift(const NormalisingRef::Channel& loaded) const {
    const NormalisingRef::Channel norm = normalise.finished(loaded);
    return {norm.gain(), norm.bias - norm.mean * norm.gain()};
  }

  /// Adds the operand or masks by it, and clamps.
  __device__ __forceinline__ Texel finished(Texel values, const Texel& own_operand) const {
    if (adds) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values.word[i] = add_pairs(values.word[i], own_operand.word[i]);
    } else if (operand.data != nullptr) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values.word[i] &= greater_mask(own_operand.word[i], 0);
    }
    return clamp.apply(values);
  }

  /// A pack's place among the results, which is also that of its signs and of the neuron's inputs.
  __device__ Index place(int row, int pack) const { return Index{row} * result.packs + pack; }

  Rows result, operand;
  BiasRef<float> bias;
  NormalisingRef normalise;
  LateNeuron neuron;
  Clamp clamp;
  std::uint8_t* signs;
  bool adds, masks_by_signs, bias_follows_pixels;
};

}  // namespace cudaconv::sm80
