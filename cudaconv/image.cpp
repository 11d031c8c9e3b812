#include "cudaconv/image.h"

namespace cudaconv {

void ImageShape::validate() const {
  if (channels < 1 || height < 1 || width < 1 || pixels() > kMaxRows / channels) {
    throw OperandError("an image cannot be ", *this, ": it holds from 1 to ", kMaxRows, " values");
  }
}

std::ostream& operator<<(std::ostream& out, Extent extent) { return out << extent.y << 'x' << extent.x; }

std::ostream& operator<<(std::ostream& out, const ImageShape& shape) {
  return out << shape.channels << 'x' << shape.height << 'x' << shape.width;
}

void require_images(const Context& context, const NVMatrix& images, const ImageShape& shape, const NVMatrix& like,
                    std::string_view role) {
  shape.validate();
  if (like.cols() < 1 || like.cols() > kMaxRows) {
    throw OperandError(role, " must hold from 1 to ", kMaxRows, " cases, not ", like.cols());
  }
  nvmatrix::require(context, images, shape.size(), like.cols(), like.dtype(), role);
}

}  // namespace cudaconv
