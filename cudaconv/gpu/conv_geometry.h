// A ConvShape in the form that kernels index with.
#pragma once

#include "cudaconv/conv.h"
#include "cudaconv/kernel/image_rows.h"

namespace cudaconv {

/// The taps that reach an input pixel along one axis: tap `first + i * stride` comes from output `output - i`.
struct ReachingTaps {
  int first, count, output;
};

/// `position` counts from the start of the padding.
NVMATRIX_HD ReachingTaps reaching_taps(int position, int kernel, const nvmatrix::kernel::Divisor& stride) {
  const auto [output, first] = stride.divide(position);
  return {first, stride.divide(kernel - first + stride.value() - 1).quotient, output};
}

struct ConvGeometry {
  using Divisor = nvmatrix::kernel::Divisor;

  explicit ConvGeometry(const ConvShape& shape)
      : input(shape.input),
        output(shape.output),
        bank({shape.group_channels(), shape.kernel.y, shape.kernel.x}),
        stride_y(shape.stride.y),
        stride_x(shape.stride.x),
        groups(shape.groups),
        padding(shape.padding),
        group_channels(shape.group_channels()),
        group_filters(shape.group_filters()),
        bank_rows(static_cast<int>(shape.bank_rows())),
        local(shape.local) {}

  /// Where the window of an output pixel starts.
  NVMATRIX_HD int top(int y) const { return y * stride_y.value() - padding.y; }
  NVMATRIX_HD int left(int x) const { return x * stride_x.value() - padding.x; }

  /// The filter bank of an output pixel.
  NVMATRIX_HD int bank_of(int y, int x) const { return local ? output.row(0, y, x) : 0; }

  NVMATRIX_HD ReachingTaps taps_down(int y) const { return reaching_taps(y + padding.y, bank.height(), stride_y); }
  NVMATRIX_HD ReachingTaps taps_across(int x) const { return reaching_taps(x + padding.x, bank.width(), stride_x); }

  ImageRows input, output, bank;
  Divisor stride_y, stride_x, groups;
  Extent padding;
  int group_channels, group_filters, bank_rows;
  bool local;
};

/// Weights are read in aligned runs of `lanes` filters. If a group can start inside such a run, the kernels start at
/// the run and ignore the filters before the group's first. This is the most filters that they then have to cover.
inline int covered_filters(const ConvShape& shape, int lanes) {
  return shape.group_filters() + (shape.groups > 1 && shape.group_filters() % lanes != 0 ? lanes - 1 : 0);
}

}  // namespace cudaconv
