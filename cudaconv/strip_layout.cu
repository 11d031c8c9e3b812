#include "cudaconv/strip_layout.h"

#include "cudaconv/kernel/texels.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

using namespace nvmatrix::kernel;
using nvmatrix::BFloat16;

struct Refold {
  Texel* images;
  Texel* strips;
  Divisor strip_pixels, strip_packs;
  StripLayout layout;
  int row_packs;
  bool unfolds;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const auto [channel, pixel] = strip_pixels.divide(static_cast<int>(row));
    const auto [strip, in_strip] = strip_packs.divide(static_cast<int>(pack));
    const Index plain_row = (Index{channel} * layout.count + strip) * strip_pixels.value() + pixel;
    Texel* const plain = images + plain_row * strip_packs.value() + in_strip;
    Texel* const folded =
        strips + row * row_packs + layout.column(strip, in_strip * kLanes<BFloat16>) / kLanes<BFloat16>;
    store_aligned(unfolds ? plain : folded, load_aligned<Texel>(unfolds ? folded : plain));
  }
};

void refold(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& images,
            const NVMatrix& strips, bool unfolds) {
  layout.require(strips);
  if (!layout || image.height % layout.count != 0)
    throw OperandError("images of ", image, " cannot be cut into ", layout.count, " strips");
  const ImageShape strip = layout.strip_of(image);
  nvmatrix::require(context, images, image.size(), layout.cases, DType::kBFloat16, "the images of strips");
  require_whole_images(context, images, image, images, "the images of strips");
  require_whole_images(context, strips, strip, strips, "the strips");
  const auto strip_packs = static_cast<int>(row_packs_of(images));
  launch(context, strips.rows(), Index{layout.count} * strip_packs,
         Refold{texels_of(&images), texels_of(&strips), Divisor(static_cast<int>(strip.pixels())), Divisor(strip_packs),
                layout, static_cast<int>(row_packs_of(strips)), unfolds});
}

}  // namespace

void StripLayout::require(const NVMatrix& images) const {
  if (*this && (count > kMostStrips || cases < 1 || cases > kMostCases || images.dtype() != DType::kBFloat16 ||
                images.cols() != columns() || !is_whole(images)))
    throw OperandError(images, " cannot be ", count, " strips of ", cases, " cases");
}

void fold_strips(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& images,
                 const NVMatrix& strips) {
  refold(context, image, layout, images, strips, false);
}

void unfold_strips(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& strips,
                   const NVMatrix& images) {
  refold(context, image, layout, images, strips, true);
}

}  // namespace cudaconv
