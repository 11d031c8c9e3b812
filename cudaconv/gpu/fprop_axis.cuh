// The taps that a tile of an FpropProblem takes, along one axis. A box is one tap, or all of them.
#pragma once

#include "cudaconv/gpu/conv_geometry.h"

namespace cudaconv {

struct Range {
  int begin, end;

  __device__ int size() const { return max(end - begin, 0); }
};

/// What a pixel that is being written reads along one axis.
struct Axis {
  /// Box i of `count` starts at pixel `source + i * source_step` and at tap `tap + i * tap_step`.
  struct Reach {
    int source, tap, count;
  };

  Axis(const ConvAxis& own, int length, int box_count, bool is_backward)
      : windows(own),
        source_step(is_backward ? own.output_step : own.dilation),
        tap_step(is_backward ? own.tap_step.value() : 1),
        source_length(length),
        boxes(box_count),
        backward(is_backward) {}

  ConvAxis windows;
  nvmatrix::kernel::Divisor source_step;
  int tap_step, source_length;
  int boxes;  // 1 if one holds all taps
  bool backward;

  __device__ Reach reach(int pixel) const {
    if (!backward) return {windows.start(pixel), 0, boxes};
    const ReachingTaps taps = windows.reaching(pixel);
    return {taps.output - (taps.count - 1) * source_step.value(),
            windows.kernel - 1 - taps.first - (taps.count - 1) * tap_step, min(taps.count, boxes)};
  }

  /// The boxes that touch the source for any of the warp's slabs.
  __device__ Range useful(const Reach& own, bool exists) const { return useful(own, exists, {0, source_length}); }

  /// The same, if a slab's source is those pixels.
  __device__ Range useful(const Reach& own, bool exists, Range pixels) const {
    const auto boxes_before = [&](int pixel) {
      return source_step.divide(max(pixel - own.source, 0) + source_step.value() - 1).quotient;
    };
    const Range range =
        boxes == 1 ? Range{0, own.count} : Range{boxes_before(pixels.begin), min(own.count, boxes_before(pixels.end))};
    return {__reduce_min_sync(~0U, exists ? range.begin : windows.kernel),
            __reduce_max_sync(~0U, exists ? range.end : 0)};
  }
};

}  // namespace cudaconv
