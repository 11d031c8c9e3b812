// What a convolution back end implements. conv.cpp has checked the operands. Not part of the public interface.
#pragma once

#include "cudaconv/conv.h"
#include "cudaconv/strip_layout.h"

namespace cudaconv {

struct FpropProblem;
struct FpropOperands;

struct ConvCall {
  Context& context;
  const ConvShape& shape;
  std::optional<int> tile;
  StripLayout strips{};  // only sm90 is given any
};

struct ConvBackend {
  void (*forward)(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                  const Output& y);
  void (*input_grad)(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx);
  void (*weight_grad)(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate);

  // Fused forms, which are null where the back end has none.
  void (*pooled_forward)(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                         const Output& y, const NVMatrix* argmax) = nullptr;
  void (*flipped_input_grad)(const ConvCall& call, const NVMatrix& dy, const NVMatrix& flipped,
                             const Output& dx) = nullptr;
  void (*weight_and_bias_grad)(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                               const NVMatrix* db, bool accumulate) = nullptr;
  void (*fprop_of_whole_images)(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                                const Output& out) = nullptr;
};

// Null if the build left the back end out.
const ConvBackend* cpu_backend();
const ConvBackend* cpu_depthwise_backend();
const ConvBackend* depthwise_backend();
const ConvBackend* simt_backend();
const ConvBackend* sm80_backend();
const ConvBackend* sm90_backend();

}  // namespace cudaconv
