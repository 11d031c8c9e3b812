// Convolutions with a longer epilogue than an Output can say, for a planner. Only the tensor-core back ends have them,
// and only for images that are whole matrices or runs of their rows. Not part of the public interface.
#pragma once

#include "cudaconv/conv.h"
#include "cudaconv/normalising.h"
#include "cudaconv/strip_layout.h"

namespace cudaconv {

/// In the order in which they are done. Any may be null.
struct LongEpilogue {
  /// Gets the sums of each channel and of its squares, in kConvSumParts parts, as batch_norm_finish() takes them. There
  /// must be no bias.
  const NVMatrix* sums = nullptr;

  /// It has no neuron, and takes the place of a bias. The values are not rounded before it.
  const Normalising* normalise = nullptr;

  /// In place of accumulating. The Output's ReLU follows; it cannot have a mask.
  const NVMatrix* addend = nullptr;

  /// As in a BatchNormRecord: those of the result, or those that it is masked by.
  const NVMatrix* signs = nullptr;
  bool masks_by_signs = false;

  /// One that is_late_neuron(), in place of a ReLU, a mask and signs. It acts on rounded values.
  Neuron neuron{};

  /// They are written, if they are wanted. With `pulls_back` they are read, and the result is taken as a gradient.
  const NVMatrix* neuron_inputs = nullptr;
  bool pulls_back = false;

  /// The input of `normalise`, which is then not applied. Instead the result is taken as the gradient after that norm's
  /// neuron, which must only clamp. It goes back through the neuron, and `sums` get what batch_norm_grad_finish()
  /// takes. There can be no other step.
  const NVMatrix* norm_inputs = nullptr;

  /// For an input gradient that reaches_few_pixels() and accumulates: the other pixels may be left as they are.
  bool only_where_reached = false;

  bool is_empty() const {
    return sums == nullptr && normalise == nullptr && addend == nullptr && signs == nullptr &&
           neuron.kind == Neuron::Kind::kIdent;
  }
};

/// Whether each window is just the first pixel of a stride.
inline bool reaches_few_pixels(const ConvShape& shape) {
  return shape.kernel == Extent{1, 1} && shape.padding == Extent{0, 0} && shape.stride.area() > 1 && !shape.local;
}

/// Those of today's nets that are not clamps.
bool is_late_neuron(Neuron::Kind kind);

/// Two for each multiprocessor that a GPU of capability 9.0 can have.
inline constexpr int kConvSumParts = 288;

inline bool has_tensor_cores(Backend backend) { return backend == Backend::kSm80 || backend == Backend::kSm90; }

inline bool has_long_epilogue(Backend backend, const ConvShape& shape) {
  return has_tensor_cores(backend) && !shape.is_depthwise() && !shape.local;
}

/// Whether the kernel for few cases is the faster on every layer. It takes no sums, signs or pool.
inline bool has_few_cases(Index cases) { return cases <= 4; }

/// Of a strip's shape: the rows that its windows read above it and below it.
inline int rows_past_a_strip(const ConvShape& shape) {
  const int below = (shape.kernel.y - 1) * shape.dilation.y + 1 - shape.padding.y - shape.stride.y;
  return shape.padding.y + std::max(below, 0);
}

/// Whether the functions below take strips of that shape. No window may reach past a neighbouring strip.
bool can_convolve_strips(Backend backend, const ConvShape& shape);

// With `strips`, the shape is that of one strip, and its padding is taken for cases. An Output may then have a mask in
// place of a long epilogue.

void fused_conv_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights,
                        const NVMatrix* bias, const Output& y, const LongEpilogue& epilogue,
                        const ConvOptions& options = {}, StripLayout strips = {});

/// `bias` is null, or has a value for each channel of dx, as a transposed convolution's has.
void fused_conv_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy, const NVMatrix& flipped,
                           const NVMatrix* bias, const Output& dx, const LongEpilogue& epilogue,
                           const ConvOptions& options = {}, StripLayout strips = {});

/// conv_weight_and_bias_grad(), but `db` may be null.
void fused_conv_weight_grad(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                            const NVMatrix& dw, const NVMatrix* db, bool accumulate, const ConvOptions& options = {},
                            StripLayout strips = {});

}  // namespace cudaconv
