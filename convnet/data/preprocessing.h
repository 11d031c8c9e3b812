// How stored images become a net's first input. A checkpoint keeps this, so predictions need only the raw pixels.
#pragma once

#include <vector>

#include "convnet/errors.h"
#include "cudaconv/gather.h"

namespace convnet {

struct Preprocessing {
  cudaconv::ImageTransform transform;
  std::vector<float> mean;            // of the crop; empty for none
  std::vector<cudaconv::View> views;  // of a multiview test
  std::vector<float> deviations;      // of the channels; empty for none

  ImageShape output() const { return {transform.stored.channels, transform.crop.y, transform.crop.x}; }

  /// Throws ConfigError.
  void validate() const;
};

}  // namespace convnet
