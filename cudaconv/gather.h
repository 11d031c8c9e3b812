// From stored cases to a minibatch: picks the cases, crops and flips images, subtracts the mean, adds colour noise,
// and writes one column a case. The description lives on the device, so one graph serves any data set.
#pragma once

#include "cudaconv/step_key.h"
#include "nvmatrix/kernel/any_ref.h"

namespace cudaconv {

/// A fixed crop. On each axis, 0 is the near edge, 1 the centre and 2 the far edge.
struct View {
  int y = 1;
  int x = 1;
  bool flip = false;

  constexpr bool operator==(const View&) const = default;
};

/// value = (pixel - mean) * scale + shift, and in training then (value + noise * d[channel]) / (1 + noise), where
/// d = colour_basis * (three standard normal numbers, drawn for each image).
struct ImageTransform {
  ImageShape stored;
  Extent crop;
  bool random_crop = false;  // in training
  bool random_flip = false;  // likewise
  bool even_border = false;  // leaves out the last row and column if the margin is odd, as the cifar provider does
  float scale = 1;
  float shift = 0;
  float colour_noise = 0;
  float colour_basis[3][3] = {};
};

struct CaseSource {
  nvmatrix::kernel::AnyRef cases;       // one row a case
  const std::int32_t* order = nullptr;  // if not null, the row of each place
  Index view_step = 0;                  // between a case's views, where its row holds them side by side
  bool is_image = false;                // if not, values are copied and the rest is ignored
  ImageTransform transform;
  const float* mean = nullptr;           // of the crop, or null
  nvmatrix::kernel::AnyRef image_sizes;  // if given: each image's height and width, and channels are innermost
};

struct Gather {
  const CaseSource* source;  // on the device
  StepKey key;               // the minibatch starts at its cursor
  bool training = false;
  View view{};  // for what is not random
  int view_index = 0;
  Index first_row = 0;  // of the prepared case
};

/// Fills `batch`, which may be of any floating-point type, or int32 for labels.
void gather(Context& context, const Gather& request, const NVMatrix& batch);

}  // namespace cudaconv
