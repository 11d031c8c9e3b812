// The part of a full image that is resized for a net.
#pragma once

#include "convnet/kernels/resize_boxes.h"
#include "nvmatrix/kernel/philox.h"

namespace convnet {

/// The largest box in the middle that has the proportions of `target`, on the pixels of the image once it is scaled to
/// cover that. The host's decoder cuts the same.
ImageBox centre_box(Extent image, Extent target);

/// A box that has been drawn for an image whose size is not known yet.
struct RandomBox {
  nvmatrix::kernel::RandomWords words;
  float least_area;  // as a share of the image's
  Extent target;

  /// The area is uniform, and the ratio of the sides log-uniform from 3/4 to 4/3 of the target's. A box that sticks out
  /// shrinks, and keeps that ratio.
  ImageBox in(Extent image) const;
};

/// The boxes of a pass. Like all that a step draws, each follows from the seed, the step and the place in its
/// minibatch.
struct RandomBoxes {
  std::uint64_t seed = 0;
  Index first_step = 0;
  float least_area = 0;
  Extent target{};

  /// `place` counts from the first case of the first step.
  RandomBox at(Index place, Index batch_size) const;
};

}  // namespace convnet
