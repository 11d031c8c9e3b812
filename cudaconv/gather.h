// From stored cases to a minibatch: picks the cases, crops and flips images, subtracts the mean, adds colour noise,
// and writes one column a case. The description lives on the device, so one graph serves any data set.
#pragma once

#include "cudaconv/step_key.h"
#include "nvmatrix/kernel/any_ref.h"

namespace cudaconv {

/// A fixed crop. On each axis, 0 is the near edge, 1 the centre and 2 the far edge. Where the crop has no
/// margin and training shifts it, 0 and 2 are a shift by one pixel.
struct View {
  int y = 1;
  int x = 1;
  bool flip = false;

  constexpr bool operator==(const View&) const = default;
};

/// value = (pixel - mean) / deviation * scale + shift. In training it is then multiplied by 1 + contrast * u and
/// brightness * u is added, each u being uniform on -1..1, and it becomes (value + noise * d[channel]) / (1 + noise),
/// where d = colour_basis * (three standard normal numbers). All are drawn for each image.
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

  // The rest are for training.
  bool alternate_flip = false;  // each image is flipped in every other round, and half of them in the first
  float random_resize = 0;      // if not 0, the crop is a box of at least this share of the area, resized
  int random_shift = 0;         // the crop moves up to this far, and the image is reflected at its edges
  int cutout = 0;               // the side of a square that is set to 0
  float brightness = 0;
  float contrast = 0;
  float saturation = 0;  // a pixel's distance from its grey is multiplied by 1 + saturation * u
};

struct CaseSource {
  nvmatrix::kernel::AnyRef cases;       // one row a case
  const std::int32_t* order = nullptr;  // if not null, the row of each place
  Index view_step = 0;                  // between a case's views, where its row holds them side by side
  bool is_image = false;                // if not, values are copied and the rest is ignored
  ImageTransform transform;
  const float* mean = nullptr;               // of the crop, or null
  const float* gains = nullptr;              // 1 / deviation for each channel, or null
  Index round = 0;                           // for alternate_flip
  const std::int32_t* identities = nullptr;  // of the rows in the whole data set; if null, first_identity and up
  Index first_identity = 0;
  nvmatrix::kernel::AnyRef image_sizes;  // if given: each image's height and width, and channels are innermost

  /// A mask takes the random numbers of its image, and so moves as that does. Whole numbers are never blended.
  bool is_mask = false;
  std::uint32_t image_stream = 0;
};

struct Gather {
  const CaseSource* source;  // on the device
  StepKey key;               // the minibatch starts at its cursor
  bool training = false;
  View view{};  // for what is not random
  int view_index = 0;
  Index first_row = 0;  // of the prepared case
};

/// Fills `batch`, which may be of any floating-point type, or int32 for labels. Its padding repeats the last case.
void gather(Context& context, const Gather& request, const NVMatrix& batch);

}  // namespace cudaconv
