// Elementwise steps, which a kernel can do to an input as it loads it (its prologue) or to its result as it stores it
// (its epilogue). Each acts on values that are rounded to the tensor's type, so moving one changes no bit; only a
// convolution's epilogue sums and normalises its values before it rounds them.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "convnet/ops/tensors.h"
#include "cudaconv/neuron.h"

namespace convnet {
namespace step {

/// scale * x + bias, with a bias for each row or none.
struct ScaleShift {
  double scale = 1;
  Tensor bias{};

  bool is_identity() const { return scale == 1 && !bias; }
};

/// A batch norm whose moments are known: (x - mean) / deviation * scale + bias, for each channel.
struct Normalise {
  cudaconv::ImageShape image;
  Tensor moments, scales, biases;

  // If these are set, `moments` holds just the stored means.
  Tensor variances{};
  double epsilon = 0;
};

/// It changes nothing, and leaves the sums of each channel and of its squares, in the operation's sum_parts().
struct Sums {
  Tensor sums;
};

struct Add {
  Tensor other;  // it may be the tensor that is written
};

struct Neuron {
  cudaconv::Neuron neuron;
  Tensor signs{};  // if set, it gets a bit for each positive output
  Tensor kept{};   // if set, it gets the inputs
};

/// From the gradient at a neuron's output to that at its input. For a ReLU, that is a mask.
struct NeuronGrad {
  cudaconv::Neuron neuron;
  Tensor saved;  // the neuron's input or output, as Neuron::gradient_needs_input() says
};

/// The same for a ReLU whose forward step left its signs.
struct SignMask {
  Tensor signs;
};

/// The same for the neuron after a batch norm, whose backward pass finds the derivative without the neuron's values.
struct NormNeuronGrad {
  cudaconv::Neuron neuron;
  Tensor signs{};  // unset where the norm's own input gives it
  Tensor kept{};   // if set, it gets the step's result
};

/// In a dgrad: the same for such a neuron, which then leaves that norm's backward sums in the operation's sum_parts().
struct NormGradSums {
  Normalise by;
  cudaconv::Neuron neuron;
  Tensor x, sums;
};

}  // namespace step

using Step = std::variant<step::ScaleShift, step::Normalise, step::Sums, step::Add, step::Neuron, step::NeuronGrad,
                          step::SignMask, step::NormNeuronGrad, step::NormGradSums>;
using Steps = std::vector<Step>;

/// A place for one step in a kernel. A kernel declares its slots in the order in which it runs them.
enum class Slot : std::uint8_t {
  kNormalise,
  kSums,
  kAdd,
  kRelu,
  kReluWithSigns,   // or without
  kPrologueNeuron,  // see cudaconv::fits_in_prologues()
  kLateNeuron,      // see cudaconv::is_late_neuron()
  kNeuron,
  kReluMask,
  kLateNeuronGrad,
  kSignMask,
  kNormNeuronGrad,
  kNormGradSums,
};
using Slots = std::vector<Slot>;

/// Whether the steps find slots in their own order.
bool fit(const Steps& steps, const Slots& slots);

Steps operator+(Steps first, const Steps& second);

/// The first step of that kind, or null.
template <class Kind>
const Kind* find_step(const Steps& steps) {
  for (const Step& each : steps) {
    if (const Kind* found = std::get_if<Kind>(&each)) return found;
  }
  return nullptr;
}

/// As `convnet describe --plan` prints it.
std::string name_of(const Step& step);

}  // namespace convnet
