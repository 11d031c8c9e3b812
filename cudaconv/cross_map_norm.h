// Response normalisation across channels:
//
//   D[c] = min_div + scale * sum over j in window(c) of x[j]^2,   y[c] = x[c] * D[c]^-power
//
// The window of c starts size / 2 channels before it, or with `blocked` at the multiple of `size` before it, and is
// clipped to the channels that exist.
#pragma once

#include "cudaconv/output.h"

namespace cudaconv {

struct CrossMapNorm {
  ImageShape image;
  int size = 1;
  bool blocked = false;
  double scale = 0;  // config files give this times `size`
  double power = 0;
  double min_div = 1;
};

void cross_map_norm_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Output& y);

void cross_map_norm_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy,
                             const Output& dx);

}  // namespace cudaconv
