// A thread transposes a square of packs. A warp has eight squares along the channels by four along the filters, so it
// loads and stores whole sectors.
#include "cudaconv/flip_weights.h"

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

constexpr int kChannelSquares = 8;
constexpr int kFilterSquares = 4;

template <class T>
struct Layer {
  Ref<T> weights, flipped;
  Divisor taps, channel_runs, filter_runs;

  // Its rows of the launch are by bank, tap, run of channels and run of filters.
  NVMATRIX_HD void flip(int row, int square) const {
    const auto [item, filter_run] = filter_runs.divide(row);
    const auto [line, channel_run] = channel_runs.divide(item);
    const auto [bank, tap] = taps.divide(line);
    const int filter_pack = filter_run * kFilterSquares + square / kChannelSquares;
    const int channel_pack = channel_run * kChannelSquares + square % kChannelSquares;
    const auto filters = static_cast<int>(weights.cols()), channels = static_cast<int>(flipped.cols());
    if (filter_pack * kLanes<T> >= filters || channel_pack * kLanes<T> >= channels) return;
    Pack<T> by_channel[kLanes<T>];
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      const int channel = smaller(channel_pack * kLanes<T> + i, channels - 1);
      by_channel[i] = weights.load((Index{bank} * channels + channel) * taps.value() + tap, filter_pack);
    }
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      const int filter = filter_pack * kLanes<T> + i;
      Pack<T> values;
      NVMATRIX_UNROLL
      for (int channel = 0; channel < kLanes<T>; ++channel) values[channel] = by_channel[channel][i];
      if (filter < filters)
        flipped.store((Index{bank} * filters + filter + 1) * taps.value() - 1 - tap, channel_pack, values);
    }
  }
};

template <class T>
struct Flip {
  Layer<T> layers[kMostFlips];
  int starts[kMostFlips];  // of their rows

  NVMATRIX_HD void operator()(Index row, Index square) const {
    int found = 0;
    for (int step = kMostFlips / 2; step > 0; step /= 2) found += starts[found + step] <= row ? step : 0;
    layers[found].flip(static_cast<int>(row) - starts[found], static_cast<int>(square));
  }
};

}  // namespace

void flip_weights(Context& context, std::span<const WeightsToFlip> layers) {
  if (layers.empty() || std::ssize(layers) > kMostFlips)
    throw OperandError("flip_weights takes 1 to ", kMostFlips, " layers");
  const DType dtype = layers.front().weights.dtype();
  with_float_type(dtype, [&]<class T>() {
    Flip<T> job{};
    static_assert(sizeof job < 4040);
    std::ranges::fill(job.starts, INT32_MAX);
    Index rows = 0;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const auto& [shape, weights, flipped] = layers[i];
      shape.validate();
      nvmatrix::require(context, weights, shape.weight_rows(), shape.output.channels, dtype,
                        "flip_weights: the weights");
      nvmatrix::require(context, flipped, shape.flipped_rows(), shape.group_channels(), dtype,
                        "flip_weights: the result");
      const auto channel_runs = static_cast<int>(ceil_div(pack_count(flipped), kChannelSquares));
      const auto filter_runs = static_cast<int>(ceil_div(pack_count(weights), kFilterSquares));
      job.layers[i] = {Ref<T>(weights), Ref<T>(flipped), Divisor(static_cast<int>(shape.kernel.area())),
                       Divisor(channel_runs), Divisor(filter_runs)};
      job.starts[i] = static_cast<int>(rows);
      rows = checked_count(rows + shape.weight_rows() / shape.group_channels() * channel_runs * filter_runs);
    }
    launch(context, rows, kChannelSquares * kFilterSquares, job);
  });
}

void flip_weights(Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& flipped) {
  const WeightsToFlip layer{shape, weights, flipped};
  flip_weights(context, {&layer, 1});
}

}  // namespace cudaconv
