// The images that fused kernels take as plain arrays of packs: whole matrices, or runs of their rows.
#pragma once

#include "cudaconv/image.h"

namespace cudaconv {

inline bool is_whole(const NVMatrix& images) {
  return images.takes_whole_packs() && images.stride() == NVMatrix::padded_stride(images.cols(), images.dtype());
}

inline void require_whole_images(const Context& context, const NVMatrix& images, const ImageShape& shape,
                                 const NVMatrix& like, std::string_view role) {
  require_images(context, images, shape, like, role);
  if (!is_whole(images)) throw OperandError(role, " cannot be a slice of columns");
}

}  // namespace cudaconv
