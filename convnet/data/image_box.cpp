#include "convnet/data/image_box.h"

#include <algorithm>
#include <cmath>

#include "convnet/random.h"

namespace convnet {

ImageBox centre_box(Extent image, Extent target) {
  const double scale = std::max(static_cast<double>(target.x) / image.x, static_cast<double>(target.y) / image.y);
  const auto span = [&](int length, int kept) {
    const double scaled = std::nearbyint(length * scale);
    const double first = std::floor((scaled - kept) / 2);
    return std::pair(static_cast<float>(first * length / scaled), static_cast<float>((first + kept) * length / scaled));
  };
  const auto [left, right] = span(image.x, target.x);
  const auto [top, bottom] = span(image.y, target.y);
  return {left, top, right, bottom};
}

ImageBox RandomBox::in(Extent image) const {
  const auto uniform = [&](int word) { return double{nvmatrix::kernel::to_uniform(words.word[word])}; };
  const double area = static_cast<double>(image.area()) * (1 - (1 - least_area) * uniform(0));
  const double ratio = static_cast<double>(target.x) / target.y * std::pow(4.0 / 3, 2 * uniform(1) - 1);
  const double height = std::min<double>({std::sqrt(area / ratio), static_cast<double>(image.y), image.x / ratio});
  const double width = std::min<double>(height * ratio, image.x);
  const double top = (image.y - height) * uniform(2);
  const double left = (image.x - width) * uniform(3);
  return {static_cast<float>(left), static_cast<float>(top), static_cast<float>(left + width),
          static_cast<float>(top + height)};
}

RandomBox RandomBoxes::at(Index place, Index batch_size) const {
  static const std::uint32_t stream = random_stream("box of a full image");
  return {nvmatrix::kernel::random_words(seed, stream, first_step + place / batch_size, 0, place % batch_size),
          least_area, target};
}

}  // namespace convnet
