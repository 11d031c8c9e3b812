#include "convnet/data/preprocessing.h"

#include <algorithm>

namespace convnet {

void Preprocessing::validate() const {
  constexpr std::size_t kMaxViews = 18;  // three places on each axis, and a flip
  const ImageShape& stored = transform.stored;
  try {
    stored.validate();
  } catch (const nvmatrix::OperandError& error) {
    throw ConfigError(error.what());
  }
  if (transform.crop.y < 1 || transform.crop.x < 1 || transform.crop.y > stored.height ||
      transform.crop.x > stored.width) {
    throw ConfigError("a crop of ", transform.crop, " does not fit in images of ", Extent{stored.height, stored.width});
  }
  if (!mean.empty() && std::ssize(mean) != output().size()) {
    throw ConfigError("the mean has ", mean.size(), " values, but a crop of ", output(), " has ", output().size());
  }
  if (transform.colour_noise < 0 || (transform.colour_noise > 0 && stored.channels != 3)) {
    throw ConfigError("colour noise must be at least 0, and needs images of 3 channels");
  }
  const auto is_place = [](const cudaconv::View& view) {
    return view.y >= 0 && view.y <= 2 && view.x >= 0 && view.x <= 2;
  };
  if (views.size() > kMaxViews || !std::ranges::all_of(views, is_place)) {
    throw ConfigError("there can be up to ", kMaxViews, " views, each at 0, 1 or 2 on each axis");
  }
}

}  // namespace convnet
