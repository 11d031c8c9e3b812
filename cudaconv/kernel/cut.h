// Where one case of a minibatch comes from, and all that is drawn at random for it.
#pragma once

#include "cudaconv/gather.h"
#include "nvmatrix/kernel/math.h"

namespace cudaconv {

using namespace nvmatrix::kernel;

inline constexpr int kColours = 3;

struct alignas(16) Cut {
  /// For a pixel of the crop, if that lies within the image.
  NVMATRIX_HD Index in_crop(int channel, int y, int x) const {
    return crop_origin + (channel * channel_step + y * y_step + x * crop_x_step);
  }

  /// For a pixel of the image, or one outside it.
  NVMATRIX_HD Index reflected(int channel, int y, int x) const {
    const auto inside = [](int i, int length) { return larger(smaller(i < 0 ? -i : i, 2 * (length - 1) - i), 0); };
    return origin + (channel * channel_step + inside(y, size.y) * y_step + inside(x, size.x) * x_step);
  }

  // The origins count all the stored values.
  Index crop_origin;
  int channel_step, y_step, crop_x_step, x_step;
  Index origin;
  int top, left, direction;  // of the crop's first pixel, and -1 if it is flipped
  Extent size;               // of the stored image

  // The same crop, or a resized one, from the corner of its first pixel.
  float box_top, box_left, box_y_step, box_x_step;

  Extent hole;
  float contrast, brightness, saturation;
  float noise[kColours];
};

namespace draw {

// Rows of the step's random numbers for a case.
inline constexpr Index kCrop = 0;
inline constexpr Index kColour = 1;  // and the next two
inline constexpr Index kShiftAndHole = 4;
inline constexpr Index kBox = 5;
inline constexpr Index kJitter = 6;

NVMATRIX_HD float signed_uniform(std::uint32_t bits) { return 2 * to_uniform(bits) - 1; }

NVMATRIX_HD void crop(const CaseSource& source, const Gather& request, Index stored_row, Index place, Cut& cut) {
  const ImageTransform& t = source.transform;
  const int mask = t.even_border ? ~1 : ~0;
  const Extent margin{(cut.size.y - t.crop.y) & mask, (cut.size.x - t.crop.x) & mask};
  Extent corner{request.view.y * margin.y / 2, request.view.x * margin.x / 2};
  bool flip = request.view.flip;
  if (t.random_shift > 0 && margin.y == 0) corner.y = request.view.y - 1;
  if (t.random_shift > 0 && margin.x == 0) corner.x = request.view.x - 1;
  if (request.training) {
    const RandomWords words = request.key.words(kCrop, place);
    if (t.random_crop) corner = {to_choice(words.word[0], margin.y + 1), to_choice(words.word[1], margin.x + 1)};
    if (t.random_flip) flip = to_choice(words.word[2], 2) == 1;
  }
  if (request.training && t.alternate_flip) {
    const Index identity =
        source.identities != nullptr ? source.identities[stored_row] : source.first_identity + stored_row;
    const RandomWords words = random_words(request.key.state->seed, request.key.stream, 0, kJitter + 1, identity);
    flip = (to_choice(words.word[0], 2) + source.round) % 2 == 1;
  }
  if (request.training && (t.random_shift > 0 || t.cutout > 0)) {
    const RandomWords words = request.key.words(kShiftAndHole, place);
    corner.y += to_choice(words.word[0], 2 * t.random_shift + 1) - t.random_shift;
    corner.x += to_choice(words.word[1], 2 * t.random_shift + 1) - t.random_shift;
    cut.hole = {to_choice(words.word[2], t.crop.y - t.cutout + 1), to_choice(words.word[3], t.crop.x - t.cutout + 1)};
  }
  cut.top = corner.y;
  cut.left = corner.x + (flip ? t.crop.x - 1 : 0);
  cut.direction = flip ? -1 : 1;
}

// The area is uniform, and the ratio of the sides log-uniform from 3/4 to 4/3 of the crop's own.
NVMATRIX_HD void box(const ImageTransform& t, const Gather& request, Index place, Cut& cut) {
  auto height = static_cast<float>(t.crop.y);
  auto width = static_cast<float>(t.crop.x);
  cut.box_top = static_cast<float>(cut.top);
  cut.box_left = static_cast<float>(cut.direction > 0 ? cut.left : cut.left + 1 - t.crop.x);
  if (t.random_resize > 0) {
    const RandomWords words = request.key.words(kBox, place);
    const float area = static_cast<float>(cut.size.area()) * (1 - (1 - t.random_resize) * to_uniform(words.word[0]));
    const float ratio = width / height * std::exp(std::log(4.0F / 3) * signed_uniform(words.word[1]));
    height = smaller(std::sqrt(area / ratio), static_cast<float>(cut.size.y));
    width = smaller(std::sqrt(area * ratio), static_cast<float>(cut.size.x));
    cut.box_top = (static_cast<float>(cut.size.y) - height) * to_uniform(words.word[2]);
    cut.box_left = (static_cast<float>(cut.size.x) - width) * to_uniform(words.word[3]);
  }
  if (cut.direction < 0) cut.box_left += width;
  cut.box_y_step = height / static_cast<float>(t.crop.y);
  cut.box_x_step = static_cast<float>(cut.direction) * width / static_cast<float>(t.crop.x);
}

NVMATRIX_HD void colours(const ImageTransform& t, const StepKey& key, Index place, Cut& cut) {
  if (t.contrast > 0 || t.brightness > 0 || t.saturation > 0) {
    const RandomWords words = key.words(kJitter, place);
    cut.contrast = 1 + t.contrast * signed_uniform(words.word[0]);
    cut.brightness = t.brightness * signed_uniform(words.word[1]);
    cut.saturation = 1 + t.saturation * signed_uniform(words.word[2]);
  }
  if (t.colour_noise <= 0) return;
  for (int component = 0; component < kColours; ++component) {
    const RandomWords words = key.words(kColour + component, place);
    const float normal = to_normal<float>(words.word[0], words.word[1]);
    for (int channel = 0; channel < kColours; ++channel)
      cut.noise[channel] += t.colour_basis[channel][component] * normal;
  }
  for (float& noise : cut.noise) noise *= t.colour_noise;
}

}  // namespace draw

NVMATRIX_HD Cut cut_of(const CaseSource& source, Gather request, Index col) {
  if (source.is_mask) request.key.stream = source.image_stream;
  const ImageTransform& t = source.transform;
  const Index place = request.key.first_case + col;
  const Index position = request.key.state->cursor + place;
  const Index stored_row = source.order != nullptr ? source.order[position] : position;
  Cut cut{};
  cut.origin = stored_row * source.cases.stride;
  cut.crop_x_step = 1;
  cut.contrast = 1;
  if (!source.is_image) {
    cut.crop_origin = cut.origin + request.view_index * source.view_step;
    return cut;
  }
  const bool own_size = source.image_sizes.data != nullptr;
  cut.size = own_size ? Extent{source.image_sizes.get<int>(stored_row, 0), source.image_sizes.get<int>(stored_row, 1)}
                      : Extent{t.stored.height, t.stored.width};
  cut.channel_step = own_size ? 1 : cut.size.y * cut.size.x;
  cut.x_step = own_size ? t.stored.channels : 1;
  cut.y_step = cut.size.x * cut.x_step;
  draw::crop(source, request, stored_row, place, cut);
  cut.crop_origin = cut.origin + (cut.top * cut.y_step + cut.left * cut.x_step);
  cut.crop_x_step = cut.direction * cut.x_step;
  if (!request.training) return cut;
  if (t.random_resize > 0 || t.saturation > 0) draw::box(t, request, place, cut);
  draw::colours(t, request.key, place, cut);
  return cut;
}

}  // namespace cudaconv
