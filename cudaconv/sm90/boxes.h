// The units in which the sm90 kernels move their operands. Plain host code.
#pragma once

#include <algorithm>
#include <numeric>

#include "cudaconv/conv.h"
#include "cudaconv/gpu/estimates.h"

namespace cudaconv::sm90 {

/// TMA moves boxes of lines. A full line is 64 bfloat16 elements.
inline constexpr int kLineLength = 64;
inline constexpr int kLineBytes = 128;

/// One tensor-core instruction, a slice, multiplies 64 rows by 32 to 256 columns over a depth of 16.
inline constexpr int kSliceRows = 64;
inline constexpr int kSliceDepth = 16;
inline constexpr int kColumnStep = 32;
inline constexpr int kMaxColumns = 256;

inline constexpr int kMaxStages = 12;
inline constexpr int kSwizzleAlignment = 1024;

/// What a block has for its boxes, less the barriers and what aligning them can cost.
inline constexpr int kBarrierBytes = 512;
inline constexpr int kBoxSpace = 227 * 1024 - kSwizzleAlignment - kBarrierBytes;

/// The part of a filter that one box holds: one tap or all of them on each axis, times some channels. With few
/// channels, taps fill the box, so a first layer needs no padded channels. Line (y * taps.x + x) * channels + c.
struct TapBox {
  Extent taps;
  int channels;
  Extent grid;  // boxes that it takes to cover the filter
  int channel_boxes;

  /// The fewest equal boxes of those taps with at most `most_lines` lines, whose channels are a multiple of `step`.
  static TapBox covering(Extent kernel, int channels, Extent taps, int most_lines, int step = 1) {
    const int most_channels = most_lines / static_cast<int>(taps.area()) / step * step;
    const int boxes = nvmatrix::ceil_div(channels, most_channels);
    return {taps,
            nvmatrix::round_up(nvmatrix::ceil_div(channels, boxes), step),
            {kernel.y / taps.y, kernel.x / taps.x},
            boxes};
  }

  constexpr int lines() const { return static_cast<int>(taps.area()) * channels; }
  constexpr Index boxes() const { return grid.area() * channel_boxes; }
  constexpr bool operator==(const TapBox&) const = default;
};

/// The cache lines that a line of a box touches, on average, in a matrix of that many cases.
inline double straddle(Index cases, int line_length, Index shift = 0) {
  const auto alignment = static_cast<double>(std::gcd(nvmatrix::round_up(cases, 8), std::gcd(shift, line_length)));
  return 1 +
         (static_cast<double>(std::min<Index>(line_length, nvmatrix::round_up(cases, 8))) - alignment) / kLineLength;
}

/// Whether blocks go down the columns of the image, and not along its rows. Along the shorter side, neighbouring
/// windows find each other's loads still in the cache.
inline bool goes_down(const ConvShape& shape) {
  return !shape.local && 1 < shape.input.height && shape.input.height < shape.input.width;
}

inline constexpr Index kSectorCases = 16;

/// Whether every other row of that many cases starts inside a sector of 32 bytes, at which TMA is slow.
inline bool splits_sectors(Index cases) { return nvmatrix::round_up(cases, 8) % kSectorCases != 0; }

/// The plan with the fewest estimated cycles, or the forced one.
template <class Plans>
auto choose(const Plans& plans, std::optional<int> forced) {
  if (forced && (*forced < 0 || *forced >= std::ssize(plans))) {
    throw OperandError("this convolution has no sm90 tile ", *forced, "; they are 0 to ", std::ssize(plans) - 1);
  }
  const auto cheaper = [](const auto& a, const auto& b) { return a.cycles < b.cycles; };
  return forced ? plans[*forced] : *std::min_element(plans.begin(), plans.end(), cheaper);
}

}  // namespace cudaconv::sm90
