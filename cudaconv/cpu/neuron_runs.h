// Neurons of float32 on the CPU, a run of values at a time.
#pragma once

#include "cudaconv/neuron.h"

namespace cudaconv {

/// In place.
void neuron_run_forward(const Neuron& neuron, Index count, float* values);

/// `saved` is the neuron's input or output, as Neuron::gradient_needs_input() says. `dx` overlaps neither operand.
void neuron_run_backward(const Neuron& neuron, Index count, const float* saved, const float* dy, float* dx);

inline bool has_neuron_rows(const NVMatrix& images) {
  return !images.device().is_gpu() && images.dtype() == DType::kFloat32;
}

/// Of whole matrices, which have been checked.
void neuron_rows_forward(const Neuron& neuron, const NVMatrix& x, const Output& y);
void neuron_rows_backward(const Neuron& neuron, const NVMatrix& saved, const NVMatrix& dy, const Output& dx);

}  // namespace cudaconv
