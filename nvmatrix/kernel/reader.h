// The two ways for a kernel to read an input. A kernel is a template over the reader, so both paths have one source
// and give the same bits.
#pragma once

#include "nvmatrix/copy.h"
#include "nvmatrix/kernel/pack.h"

namespace nvmatrix::kernel {

class RestrictReader {
 public:
  /// The matrix must be aligned.
  explicit RestrictReader(const NVMatrix& matrix)
      : texels_(static_cast<const Texel*>(matrix.bytes())),
        stride_(matrix.stride() * size_of(matrix.dtype()) / kTexelBytes) {}

  NVMATRIX_HD Texel operator()(Index row, Index pack) const { return read(texels_, row * stride_ + pack); }

  /// For a kernel that copies the pack by other means.
  NVMATRIX_HD const Texel* address(Index row, Index pack) const { return texels_ + row * stride_ + pack; }

 private:
  static NVMATRIX_HD Texel read(const Texel* __restrict__ texels, Index index) {
#ifdef __CUDA_ARCH__
    // nvcc forgets the qualifier of a pointer that came in a struct, so ask for the load that it would allow.
    return bit_cast<Texel>(__ldg(reinterpret_cast<const uint4*>(texels + index)));
#else
    return load_aligned<Texel>(texels + index);
#endif
  }

  const Texel* texels_;
  Index stride_;
};

#ifdef __CUDACC__
class TextureReader {
 public:
  /// The matrix must have a texture, which also means that its texels can be counted in an int.
  explicit TextureReader(const NVMatrix& matrix)
      : texture_(matrix.texture().value()),
        stride_(static_cast<int>(matrix.stride() * size_of(matrix.dtype()) / kTexelBytes)) {}

  NVMATRIX_HD Texel operator()([[maybe_unused]] Index row, [[maybe_unused]] Index pack) const {
#ifdef __CUDA_ARCH__
    return bit_cast<Texel>(tex1Dfetch<uint4>(texture_, static_cast<int>(row) * stride_ + static_cast<int>(pack)));
#else
    throw DeviceError("the CPU cannot read a texture");
#endif
  }

 private:
  TextureHandle texture_;
  int stride_;
};
#endif

/// The matrix itself if its rows are aligned, and a copy if they are not.
inline NVMatrix aligned(Context& context, const NVMatrix& matrix) {
  return matrix.is_aligned() ? matrix.view() : clone(context, matrix);
}

/// Calls body(readers...) with one reader for each input: textures if the context wants them and every input has
/// one, and pointers otherwise. Counts the choice as "read.texture" or "read.restrict".
template <ReadPath kFaster = ReadPath::kTexture, class Body, class... Inputs>
void with_readers(Context& context, Body&& body, const Inputs&... inputs) {
#ifdef __CUDACC__
  if (context.reads_textures(kFaster) && (inputs.texture().has_value() && ...)) {
    ++context.counters()["read.texture"];
    return body(TextureReader(inputs)...);
  }
#endif
  if (context.on_gpu()) ++context.counters()["read.restrict"];
  body(RestrictReader(aligned(context, inputs))...);
}

}  // namespace nvmatrix::kernel
