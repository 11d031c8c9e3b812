// A convolution whose groups are narrower than a tile wastes most of it. With zeros in the weights between them,
// several groups are one, which fills the tile. For a planner; not part of the public interface.
#pragma once

#include "cudaconv/conv.h"

namespace cudaconv {

/// The same convolution in as few groups as have at most a tile's channels and filters each.
ConvShape with_merged_groups(ConvShape shape);

/// From the weights of `shape` to those of with_merged_groups(shape).
void spread_weights(Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& spread);

/// The other way, for their gradient.
void pick_weights(Context& context, const ConvShape& shape, const NVMatrix& spread, const NVMatrix& weights,
                  bool accumulate);

}  // namespace cudaconv
