// Two passes, in each of which a thread takes four lines, so that a tap's weight is worked out once for twelve sums.
// The sums are integers: a GPU converts bytes to floats at a quarter of the rate at which it multiplies.
#include "convnet/kernels/resize_boxes.h"

#include <cmath>

#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/math.h"

namespace convnet {
namespace {

using nvmatrix::kernel::larger;
using nvmatrix::kernel::smaller;

constexpr int kColours = 3;
constexpr int kLines = 4;
constexpr int kBands = 64;  // threads that share the rows of one column of an image

// The pixels on one axis that go into one pixel of the result.
class Taps {
 public:
  NVMATRIX_HD Taps(float from, float to, int length, int place, int places) {
    const float step = (to - from) / static_cast<float>(places);
    const float width = larger(step, 1.0F);
    centre_ = from + (static_cast<float>(place) + 0.5F) * step;
    narrowing_ = 1 / width;
    first_ = larger(static_cast<int>(std::floor(centre_ - 2 * width + 0.5F)), 0);
    end_ = smaller(static_cast<int>(std::floor(centre_ + 2 * width + 0.5F)), length);
  }

  NVMATRIX_HD int first() const { return first_; }
  NVMATRIX_HD int end() const { return end_; }

  // Keys's cubic with a = -1/2. The weights add up to about 2^20.
  NVMATRIX_HD int weight(int tap) const {
    const float d = smaller(std::abs(static_cast<float>(tap) + 0.5F - centre_) * narrowing_, 2.0F);
    const float cubic = d < 1 ? (1.5F * d - 2.5F) * d * d + 1 : ((2.5F - 0.5F * d) * d - 4) * d + 2;
    return static_cast<int>(cubic * narrowing_ * 0x1p20F);
  }

 private:
  float centre_, narrowing_;
  int first_, end_;
};

struct Sums {
  int of[kLines][kColours] = {};
  int weights = 0;

  NVMATRIX_HD std::uint32_t byte(int line, int colour) const {
    const float value = static_cast<float>(of[line][colour]) * (1 / static_cast<float>(weights));
    return smaller(larger(static_cast<int>(value + 0.5F), 0), 255);
  }
};

NVMATRIX_HD Taps taps_down(const BoxResize& image, int y, int height) {
  return {image.box.top, image.box.bottom, image.size.y, y, height};
}

struct ResizeRows {
  const BoxResize* images;
  ImageShape result;

  NVMATRIX_HD void operator()(Index band, Index x) const {
    const BoxResize image = images[band / kBands];
    const Taps taps(image.box.left, image.box.right, image.size.x, static_cast<int>(x), result.width);
    // A row to spare on each side, in case the other pass rounds its taps' ends otherwise.
    const int begin = larger(taps_down(image, 0, result.height).first() - 1, 0);
    const int end = smaller(taps_down(image, result.height - 1, result.height).end() + 1, image.size.y);
    for (int y = begin + static_cast<int>(band % kBands) * kLines; y < end; y += kBands * kLines) {
      Sums sums;
      for (int tap = taps.first(); tap < taps.end(); ++tap) {
        const int weight = taps.weight(tap);
        sums.weights += weight;
        for (int line = 0; line < kLines; ++line) {
          const std::uint8_t* pixel = image.pixels + smaller(y + line, end - 1) * image.pitch + Index{tap} * kColours;
          for (int colour = 0; colour < kColours; ++colour) sums.of[line][colour] += weight * pixel[colour];
        }
      }
      for (int line = 0; line < kLines; ++line) {
        if (y + line >= end) continue;
        image.narrowed[Index{y + line} * result.width + x] =
            sums.byte(line, 0) | sums.byte(line, 1) << 8 | sums.byte(line, 2) << 16;
      }
    }
  }
};

struct ResizeColumns {
  const BoxResize* images;
  ImageShape result;
  int threads_across;

  NVMATRIX_HD void operator()(Index row, Index first_x) const {
    const BoxResize image = images[static_cast<int>(row) / result.height];
    const int y = static_cast<int>(row) % result.height;
    const Taps taps = taps_down(image, y, result.height);
    Sums sums;
    for (int tap = taps.first(); tap < taps.end(); ++tap) {
      const int weight = taps.weight(tap);
      sums.weights += weight;
      for (int line = 0; line < kLines; ++line) {
        const int x = smaller(static_cast<int>(first_x) + line * threads_across, result.width - 1);
        const auto pixel = static_cast<int>(image.narrowed[Index{tap} * result.width + x]);
        for (int colour = 0; colour < kColours; ++colour) sums.of[line][colour] += weight * (pixel >> 8 * colour & 255);
      }
    }
    for (int line = 0; line < kLines; ++line) {
      const int x = static_cast<int>(first_x) + line * threads_across;
      if (x < result.width) store(sums, line, image.result + Index{y} * result.width + x);
    }
  }

  NVMATRIX_HD void store(const Sums& sums, int line, std::uint8_t* pixel) const {
    if (result.channels == 1) {  // ITU-R 601's luma, in 16 bits
      *pixel = (sums.byte(line, 0) * 19595 + sums.byte(line, 1) * 38470 + sums.byte(line, 2) * 7471 + 0x8000) >> 16;
      return;
    }
    for (int colour = 0; colour < kColours; ++colour)
      pixel[Index{colour} * result.height * result.width] = sums.byte(line, colour);
  }
};

}  // namespace

void resize_boxes(Context& context, const BoxResize* images, Index count, ImageShape result) {
  if (result.channels != 1 && result.channels != kColours) throw DataError("RGB images cannot be resized to ", result);
  const auto across = static_cast<int>(nvmatrix::ceil_div(result.width, kLines));
  nvmatrix::kernel::launch(context, count * kBands, result.width, ResizeRows{images, result});
  nvmatrix::kernel::launch(context, count * result.height, across, ResizeColumns{images, result, across});
}

}  // namespace convnet
