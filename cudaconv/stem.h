// A net's first convolution has few channels and needs no input gradient, but its output is the largest tensor. These
// kernels take the max pool after it in. For a planner; not part of the public interface.
#pragma once

#include "cudaconv/conv.h"
#include "cudaconv/normalising.h"
#include "cudaconv/strip_layout.h"

namespace cudaconv {

/// A band is what a window gains as it moves down by one output: `stride.y` rows of the input.
struct Bands {
  int count;  // in a window
  int depth;  // values for one case, with padding

  /// The fewest and the least.
  static Bands of(const ConvShape& conv);
};

/// The convolution, a batch norm, a neuron that clamps, and a 3x3 max pool of stride 2 and padding 1. The convolution's
/// output is never stored: the forward pass pools it at once, as batch_norm_pool.h allows, and the weight gradient
/// makes it again.
///
/// On sm90 filters are padded with zeros to kBands, so a NaN or an infinity in an image spreads a few rows more.
struct Stem {
  static constexpr Bands kBands{4, 48};
  static constexpr int kLastBandDepth = 24;

  ConvShape conv;
  PoolShape pool;
  StripLayout strips{};  // of the pooled images and their gradient; on sm90 only

  /// Whether the back end's kernels take these shapes.
  bool fits(Backend backend) const;

  /// They take about as long for any fewer.
  static int cases_at_once(Backend backend);

  /// The cases after the last whole line take at least half the time of one. If their strips fit in one line, the
  /// kernels can take that instead, from a copy of the input's strips with the rows around them. This is its shape.
  std::optional<ImageShape> tails() const;

  /// The argmax has a row for each pooled value, in an order of cases that only one back end's kernels know.
  static Index argmax_cols(Index cases);
};

/// Fills a line for each value of stem.tails(). A strip starts with the window of the output above its first.
void cut_stem_tails(Context& context, const Stem& stem, const NVMatrix& x, const NVMatrix& tails);

struct StemResults {
  const NVMatrix& pooled;
  const NVMatrix* argmax;           // may be null
  const NVMatrix* sums;             // likewise; as a LongEpilogue's
  const NVMatrix* tails = nullptr;  // likewise; it changes the order of the argmax
};

/// conv_forward(), and then pool_before_norm().
void stem_forward(Context& context, const Stem& stem, const NVMatrix& x, const NVMatrix& weights,
                  const NVMatrix* scales, const StemResults& results, const ConvOptions& options = {});

/// What pool_and_norm_backward() takes, but for the convolution's output.
struct StemGradient {
  const Normalising& norm;
  const NVMatrix& corrections;
  const NVMatrix& dy;
  const NVMatrix& argmax;
  const NVMatrix* tails = nullptr;  // as the forward pass left them
};

/// pool_and_norm_backward(), and then conv_weight_grad().
void stem_weight_grad(Context& context, const Stem& stem, const NVMatrix& x, const NVMatrix& weights,
                      const StemGradient& gradient, const NVMatrix& dw, bool accumulate,
                      const ConvOptions& options = {});

/// For a pool that can_pool_in_conv(), and windows of up to about 256 values, or on sm80 95.
bool can_unpool_in_wgrad(Backend backend, const ConvShape& conv, const PoolShape& pool);

/// pool_backward(), and then conv_weight_and_bias_grad(). `db` may be null, and has one value for each filter.
void pooled_weight_grad(Context& context, const ConvShape& conv, const PoolShape& pool, const NVMatrix& x,
                        const NVMatrix& dy, const NVMatrix& argmax, const NVMatrix& dw, const NVMatrix* db,
                        bool accumulate, const ConvOptions& options = {});

}  // namespace cudaconv
