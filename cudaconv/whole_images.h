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

/// The same for a kernel that also takes rows with more padding than a pack, if all its images have the same.
inline void require_whole_rows(const Context& context, const NVMatrix& images, const ImageShape& shape,
                               const NVMatrix& like, std::string_view role) {
  require_images(context, images, shape, like, role);
  if (!images.fills_its_rows()) throw OperandError(role, " cannot be a slice of columns");
  if (images.stride() != like.stride()) throw OperandError(role, " must have a stride of ", like.stride());
}

/// The packs from one of its rows to the next.
inline Index row_packs_of(const NVMatrix& images) {
  return images.stride() * size_of(images.dtype()) / nvmatrix::kTexelBytes;
}

}  // namespace cudaconv
