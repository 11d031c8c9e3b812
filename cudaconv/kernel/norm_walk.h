// Response normalisation for centred windows of the usual sizes. A thread walks along the channels of one pixel, for
// four cases, and keeps its windows in registers: each value is loaded once and each power is taken once.
#pragma once

#include "cudaconv/cross_map_norm.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {

template <class T, int kWindow>
struct NormWalk {
  using Element = T;
  static constexpr int kSize = kWindow;
  static constexpr int kHalf = kSize / 2;
  static constexpr int kCases = 4;
  using Values = Pack<T, kCases>;
  using Stored = typename Values::Stored;

  struct Rows {
    explicit Rows(const NVMatrix& matrix) : data(matrix.data<T>()), stride(matrix.stride()) {}

    const T* data;
    Index stride;
  };

  /// The channels that a thread writes.
  struct Run {
    int pixel, begin, end;
  };

  NormWalk(const Context& context, const CrossMapNorm& norm, const NVMatrix& images)
      : x(images),
        pixels(static_cast<int>(norm.image.pixels())),
        channels(norm.image.channels),
        columns(ceil_div(images.cols(), kCases)),
        scale(static_cast<float>(norm.scale)),
        power(static_cast<float>(norm.power)),
        min_div(static_cast<float>(norm.min_div)) {
    // Each run repeats the windows at its ends, so there are only as many as it takes to fill a GPU.
    constexpr Index kThreadsWanted = 90000;
    const Index runs = context.on_gpu() ? ceil_div(kThreadsWanted, std::max<Index>(pixels.value() * columns, 1)) : 1;
    run_length = std::max(kSize - 1, static_cast<int>(ceil_div<Index>(channels, runs)));
  }

  Index items() const { return Index{ceil_div(channels, run_length)} * pixels.value(); }

  NVMATRIX_HD Run run(Index item) const {
    const auto [index, pixel] = pixels.divide(static_cast<int>(item));
    return {pixel, index * run_length, smaller((index + 1) * run_length, channels)};
  }

  NVMATRIX_HD int row(const Run& run, int channel) const { return channel * pixels.value() + run.pixel; }

  /// Zeros outside the image, and from `end` on.
  NVMATRIX_HD Stored load(const Rows& rows, const Run& run, int channel, int end, Index column) const {
    if (channel < 0 || channel >= smaller(end, channels)) return {};
    return load_aligned<Stored>(rows.data + row(run, channel) * rows.stride + column * kCases);
  }

  /// Summed from the oldest value to the newest, which is at `newest`, so that the runs do not show in the result.
  NVMATRIX_HD float denominator(const Values (&window)[kSize], int newest, int lane) const {
    float sum = 0;
    NVMATRIX_UNROLL_EVERYWHERE
    for (int i = 1; i <= kSize; ++i) sum += window[(newest + i) % kSize][lane] * window[(newest + i) % kSize][lane];
    return min_div + scale * sum;
  }

  Rows x;
  Divisor pixels;
  int channels, run_length = 0;
  Index columns;
  float scale, power, min_div;
};

// Both kernels take kSize channels at a time, so that the places in their circular windows are constants.
template <class Walk>
struct WalkForward {
  Walk walk;
  Sink<typename Walk::Element> y;

  NVMATRIX_HD void operator()(Index item, Index column) const {
    const auto run = walk.run(item);
    typename Walk::Values window[Walk::kSize] = {};
    for (int first = run.begin - Walk::kHalf; first < run.end + Walk::kHalf; first += Walk::kSize) {
      typename Walk::Stored loaded[Walk::kSize];
      NVMATRIX_UNROLL_EVERYWHERE
      for (int i = 0; i < Walk::kSize; ++i) loaded[i] = walk.load(walk.x, run, first + i, run.end + Walk::kHalf, column);
      NVMATRIX_UNROLL_EVERYWHERE
      for (int i = 0; i < Walk::kSize; ++i) {
        window[i] = widen<typename Walk::Element>(loaded[i]);
        const int channel = first + i - Walk::kHalf;
        if (channel < run.begin || channel >= run.end) continue;
        auto result = window[(i + Walk::kHalf + 1) % Walk::kSize];
        NVMATRIX_UNROLL
        for (int lane = 0; lane < Walk::kCases; ++lane) {
          result[lane] *= positive_pow(walk.denominator(window, i, lane), -walk.power);
        }
        y.store(walk.row(run, channel), column, result);
      }
    }
  }
};

// dx[c] = direct[c] - 2 * scale * power * x[c] * (the sum of pull over the window of c),
// where direct = dy * D ^ -power and pull = direct * x / D.
template <class Walk>
struct WalkBackward {
  Walk walk;
  typename Walk::Rows dy;
  Sink<typename Walk::Element> dx;
  bool gated_by_x;

  NVMATRIX_HD void operator()(Index item, Index column) const {
    constexpr int kSize = Walk::kSize;
    constexpr int kHalf = Walk::kHalf;
    const auto run = walk.run(item);
    typename Walk::Values window[kSize] = {}, direct[kSize] = {}, pull[kSize] = {};
    for (int first = run.begin - 2 * kHalf; first < run.end + 2 * kHalf; first += kSize) {
      typename Walk::Stored values[kSize], gradients[kSize];
      NVMATRIX_UNROLL_EVERYWHERE
      for (int i = 0; i < kSize; ++i) {
        values[i] = walk.load(walk.x, run, first + i, run.end + 2 * kHalf, column);
        gradients[i] = walk.load(dy, run, first + i < run.begin ? -1 : first + i - kHalf, run.end + kHalf, column);
      }
      NVMATRIX_UNROLL_EVERYWHERE
      for (int i = 0; i < kSize; ++i) {
        window[i] = widen<typename Walk::Element>(values[i]);
        const int centre = first + i - kHalf;
        direct[i] = pull[i] = {};
        if (centre >= larger(run.begin - kHalf, 0) && centre < smaller(run.end + kHalf, walk.channels)) {
          direct[i] = widen<typename Walk::Element>(gradients[i]);
          NVMATRIX_UNROLL
          for (int lane = 0; lane < Walk::kCases; ++lane) {
            const float denominator = walk.denominator(window, i, lane);
            direct[i][lane] *= positive_pow(denominator, -walk.power);
            pull[i][lane] = quick_divide(direct[i][lane] * window[(i + kHalf + 1) % kSize][lane], denominator);
          }
        }
        const int channel = centre - kHalf;
        if (channel < run.begin || channel >= run.end) continue;
        auto result = direct[(i + kHalf + 1) % kSize];
        NVMATRIX_UNROLL
        for (int lane = 0; lane < Walk::kCases; ++lane) {
          float sum = pull[(i + 1) % kSize][lane];
          NVMATRIX_UNROLL_EVERYWHERE
          for (int j = 2; j <= kSize; ++j) sum += pull[(i + j) % kSize][lane];
          const float value = window[(i + 1) % kSize][lane];
          result[lane] = gated_by_x && !(value > 0) ? 0 : result[lane] - 2 * walk.scale * walk.power * value * sum;
        }
        dx.store(walk.row(run, channel), column, result);
      }
    }
  }
};

template <class Walk>
void walk_forward(Context& context, const Walk& walk, const Output& y) {
  launch(context, walk.items(), walk.columns, WalkForward<Walk>{walk, Sink<typename Walk::Element>(y)});
}

/// After a ReLU the gate is the input, which is at hand.
template <class Walk>
void walk_backward(Context& context, const Walk& walk, const NVMatrix& dy, Output dx) {
  const NVMatrix* gate = dx.epilogue.gate;
  const bool gated_by_x =
      gate != nullptr && gate->bytes() == walk.x.data && gate->stride() == walk.x.stride && !dx.epilogue.accumulate;
  if (gated_by_x) dx.epilogue.gate = nullptr;
  launch(context, walk.items(), walk.columns,
         WalkBackward<Walk>{walk, typename Walk::Rows(dy), Sink<typename Walk::Element>(dx), gated_by_x});
}

/// Calls body(a NormWalk over the aligned images), or returns false if there is none for this window and type.
template <class Body>
bool with_walk(const Context& context, const CrossMapNorm& norm, const NVMatrix& images, const Body& body) {
  const auto with_size = [&]<int kSize>() {
    if (norm.blocked || norm.size != kSize || images.dtype() == DType::kFloat64) return false;
    images.dtype() == DType::kFloat32 ? body(NormWalk<float, kSize>(context, norm, images))
                                      : body(NormWalk<BFloat16, kSize>(context, norm, images));
    return true;
  };
  return with_size.template operator()<5>() || with_size.template operator()<9>();
}

}  // namespace cudaconv
