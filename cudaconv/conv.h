// Convolutions and locally connected layers.
//
//   y[f, oy, ox] = bias + sum over c, ky, kx of w[c, ky, kx, f]
//                                               * x[group(f) * Cg + c, oy * s - p + ky * d, ox * s - p + kx * d]
//
// x is zero outside the image, and Cg = channels / groups. The weights have one column a filter and the row
// (c * kernel.y + ky) * kernel.x + kx. A local layer stacks one such bank for each output pixel.
// Weights have the images' type. Biases and weight gradients are float32, or float64 if the images are.
#pragma once

#include <optional>
#include <string_view>

#include "cudaconv/pool.h"

namespace cudaconv {

struct ConvShape {
  ImageShape input;
  ImageShape output;  // a channel is a filter, counted over all groups; windows may overhang the input
  Extent kernel;
  Extent stride;
  Extent padding{0, 0};
  int groups = 1;
  bool local = false;
  Extent dilation{1, 1};  // the step between taps; a local layer has none

  constexpr bool is_dilated() const { return dilation != Extent{1, 1}; }
  constexpr int group_channels() const { return input.channels / groups; }
  constexpr int group_filters() const { return output.channels / groups; }
  constexpr bool is_depthwise() const { return groups > 1 && group_channels() == 1 && !local; }
  constexpr Index bank_rows() const { return group_channels() * kernel.area(); }
  constexpr Index weight_rows() const { return bank_rows() * (local ? output.pixels() : 1); }

  constexpr Index flipped_rows() const { return output.channels * kernel.area() * (local ? output.pixels() : 1); }
  constexpr Index turned_rows() const { return flipped_rows(); }  // its earlier name

  void validate() const;

  constexpr bool operator==(const ConvShape&) const = default;
};

/// How many windows fit on one axis. With `overhang`, as in cuda-convnet, a last partial window counts too.
Index window_count(Index length, Index window, Index stride, bool overhang);

enum class Backend : std::uint8_t {
  kAuto,  // the fastest that suits the device and the type
  kCpu,
  kSimt,  // any GPU; float32 and bfloat16
  kSm80,  // from capability 8.0 up; bfloat16
  kSm90,  // capability 9.0; bfloat16
};

Backend parse_backend(std::string_view name);
std::string_view name_of(Backend backend);

/// Replaces kAuto, and throws if the back end cannot run this type on this device.
Backend resolve_backend(Backend backend, nvmatrix::Device device, DType dtype);
Backend resolve_backend(Backend backend, const nvmatrix::GpuInfo& gpu, const nvmatrix::CudaStatus& build, DType dtype);

struct ConvOptions {
  Backend backend = Backend::kAuto;
  std::optional<int> tile = std::nullopt;  // one of the back end's tile shapes, in place of its own choice
};

// Each call adds 1 to the context's counter "<conv|local>.<forward|input_grad|weight_grad>.<back end>".
// Depthwise convolutions have kernels of their own on every back end, which count as "depthwise".

/// cuda-convnet's filterActs. `bias` is null, or a row with one value for each filter or for each output.
void conv_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights,
                  const NVMatrix* bias, const Output& y, const ConvOptions& options = {});

/// cuda-convnet's imgActs.
void conv_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy, const NVMatrix& weights,
                     const Output& dx, const ConvOptions& options = {});

/// cuda-convnet's weightActs: the sum over all cases, added to `dw` with `accumulate` and overwriting it without.
void conv_weight_grad(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                      const NVMatrix& dw, bool accumulate = false, const ConvOptions& options = {});

// Fused forms, for a planner. Each gives what the separate operations give, and throws on a back end that lacks it.
// `backend` is a resolved one.

bool can_pool_in_conv(Backend backend, const ConvShape& shape, const PoolShape& pool);
bool can_use_flipped_weights(Backend backend, const ConvShape& shape);
bool can_sum_biases(Backend backend, const ConvShape& shape);

/// conv_forward, then pool_forward into `y`. The convolution's own output is never stored.
void conv_pool_forward(Context& context, const ConvShape& shape, const PoolShape& pool, const NVMatrix& x,
                       const NVMatrix& weights, const NVMatrix* bias, const Output& y, const NVMatrix* argmax,
                       const ConvOptions& options = {});

/// Flipped weights have one column for each channel of a group. In each bank, the weight of filter f at tap t is in
/// row (f + 1) * taps - 1 - t. The input gradient is a convolution with them.
void flip_weights(Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& flipped);

/// conv_input_grad, for weights that were flipped beforehand.
void conv_flipped_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy, const NVMatrix& flipped,
                             const Output& dx, const ConvOptions& options = {});

/// conv_weight_grad, and the sums of dy into the row `db`: one for each filter, or in a local layer for each output.
void conv_weight_and_bias_grad(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                               const NVMatrix& dw, const NVMatrix& db, bool accumulate = false,
                               const ConvOptions& options = {});

// Earlier names.

inline bool can_use_turned_weights(Backend backend, const ConvShape& shape) {
  return can_use_flipped_weights(backend, shape);
}

inline void turn_weights(Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& flipped) {
  flip_weights(context, shape, weights, flipped);
}

inline void conv_turned_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy,
                                   const NVMatrix& flipped, const Output& dx, const ConvOptions& options = {}) {
  conv_flipped_input_grad(context, shape, dy, flipped, dx, options);
}

}  // namespace cudaconv
