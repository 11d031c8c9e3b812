// A LongEpilogue's sums, from a kernel whose blocks each sum one tile of the images. Up to kConvSumParts tiles are the
// parts themselves. More go to scratch memory, and are then added in a fixed order.
#pragma once

#include <vector_types.h>

#include <functional>

#include "cudaconv/fused_conv.h"

namespace cudaconv::sm80 {

struct TileSums {
  float2* data = nullptr;
  int channel_stride = 0, tile_stride = 0, tiles = 0;

  NVMATRIX_HD explicit operator bool() const { return data != nullptr; }

  /// Also clears the parts that have no tile.
  NVMATRIX_HD void put(int channel, int tile, float2 sums) const {
    float2* const own = data + Index{channel} * channel_stride;
    own[Index{tile} * tile_stride] = sums;
    for (int part = tile + tiles; part < kConvSumParts; part += tiles) own[part * tile_stride] = {};
  }
};

/// Has `fill` launch the kernel. `sums` may be null. The first `scratch_in_use` bytes of scratch memory are left alone.
void with_tile_sums(Context& context, const NVMatrix* sums, int tiles, Index scratch_in_use,
                    const std::function<void(const TileSums&)>& fill);

}  // namespace cudaconv::sm80
