// The random zoom of an rscale layer, drawn on the device so that a replayed step gets a new one.
#pragma once

#include "convnet/errors.h"
#include "cudaconv/step_key.h"

namespace convnet {

struct RandomScale {
  int side;    // of the input
  int target;  // of the output
  double max_scale;
  bool training;

  Index table_cols(bool transposed) const { return transposed ? 1 + 2 * Index{target} : 5; }
};

/// Writes the remap table of one axis (0 is down), or its transpose. All cases share one draw.
void random_scale_table(Context& context, const RandomScale& zoom, const cudaconv::StepKey& key, int axis,
                        bool transposed, const NVMatrix& table);

}  // namespace convnet
