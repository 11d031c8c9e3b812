#include "cudaconv/strip_layout.h"

#include "cudaconv/kernel/strip_places.h"
#include "cudaconv/kernel/texels.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

struct Refold {
  Texel* images;
  Texel* strips;
  StripPlaces places;
  Index image_packs, strip_packs;  // in a row
  bool unfolds;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const StripPlaces::Place place = places.of(row, pack);
    Texel* const plain = images + row * image_packs + pack;
    Texel* const folded = strips + place.row * strip_packs + place.pack;
    store_aligned(unfolds ? plain : folded, load_aligned<Texel>(unfolds ? folded : plain));
  }
};

void refold(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& images,
            const NVMatrix& strips, bool unfolds) {
  require_strips(context, strips, image, layout);
  nvmatrix::require(context, images, image.size(), layout.cases, DType::kBFloat16, "the images of strips");
  require_whole_images(context, images, image, images, "the images of strips");
  launch(context, images.rows(), row_packs_of(images),
         Refold{texels_of(&images), texels_of(&strips), StripPlaces(image, layout), row_packs_of(images),
                row_packs_of(strips), unfolds});
}

}  // namespace

void StripLayout::require(const NVMatrix& images) const {
  if (*this && (count > kMostStrips || cases < 1 || cases > kMostCases || images.dtype() != DType::kBFloat16 ||
                images.cols() != columns() || !is_whole(images)))
    throw OperandError(images, " cannot be ", count, " strips of ", cases, " cases");
}

void require_strips(const Context& context, const NVMatrix& strips, const ImageShape& image, StripLayout layout) {
  layout.require(strips);
  if (!layout || image.height % layout.count != 0)
    throw OperandError("images of ", image, " cannot be cut into ", layout.count, " strips");
  require_images(context, strips, layout.strip_of(image), strips, "the strips");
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
