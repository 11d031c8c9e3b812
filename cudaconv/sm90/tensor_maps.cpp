#include "cudaconv/sm90/tensor_maps.h"

#include <array>

#include "nvmatrix/cuda/check.h"

namespace cudaconv::sm90 {
namespace {

using Encode = decltype(&cuTensorMapEncodeTiled);

// Asked of the runtime, so that nothing links the driver's library.
Encode find_encoder() {
  constexpr int kFirstVersion = 12000;
  void* function = nullptr;
  nvmatrix::gpu::check(
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion, cudaEnableDefault, nullptr),
      "looking up the driver's tensor maps");
  if (function == nullptr) throw nvmatrix::DeviceError("the NVIDIA driver has no tensor maps; update it");
  return reinterpret_cast<Encode>(function);
}

CUtensorMapSwizzle swizzle_of(int line_length) {
  if (line_length == 64) return CU_TENSOR_MAP_SWIZZLE_128B;
  return line_length == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

template <class To, class... Values>
std::array<To, sizeof...(Values)> array_of(Values... values) {
  return {static_cast<To>(values)...};
}

// With several strips, the matrix is the first, and the others follow every `pitch` columns.
CUtensorMap encoded(const NVMatrix& matrix, const ImageShape& plane, const BoxShape& box, int strips, int pitch) {
  const nvmatrix::gpu::CurrentGpu current(matrix.device());
  static const Encode encoder = find_encoder();
  const Index row = matrix.stride() * size_of(matrix.dtype());
  auto sizes =
      array_of<cuuint64_t>(matrix.cols(), plane.channels, plane.width, plane.height, matrix.rows() / plane.size());
  auto strides = array_of<cuuint64_t>(row * plane.pixels(), row, row * plane.width, row * plane.size());
  auto box_sizes = array_of<cuuint32_t>(box.line_length, box.channels, box.pixels.x, box.pixels.y, 1);
  const auto element_steps = array_of<cuuint32_t>(1, 1, 1, 1, 1);
  if (strips > 1) {
    sizes.back() = strips;
    strides.back() = pitch * size_of(matrix.dtype());
  }
  if (box.y_first) {
    std::swap(sizes[2], sizes[3]);
    std::swap(strides[1], strides[2]);
    std::swap(box_sizes[2], box_sizes[3]);
  }
  const bool is_bytes = matrix.dtype() == DType::kUInt8;
  CUtensorMap map;
  const CUresult status =
      encoder(&map, is_bytes ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, sizes.size(),
              matrix.bytes(), sizes.data(), strides.data(), box_sizes.data(), element_steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, is_bytes ? CU_TENSOR_MAP_SWIZZLE_NONE : swizzle_of(box.line_length),
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw nvmatrix::DeviceError("the driver refused a tensor map of ", matrix, " as ", plane, " (error ", status, ')');
  }
  return map;
}

}  // namespace

CUtensorMap tensor_map(const NVMatrix& matrix, const ImageShape& plane, const BoxShape& box) {
  return encoded(matrix, plane, box, 1, 0);
}

StripMaps::StripMaps(const NVMatrix& matrix, const ImageShape& whole, const BoxShape& box, StripLayout strips,
                     bool joins_tails)
    : body_(strips ? strips.body() : 0) {
  const ImageShape strip = strips.strip_of(whole);
  const Index first = strips ? strips.first_of_tails() : 0, cases = strips ? strips.cases : matrix.cols();
  if (body_ > 0) bodies_ = encoded(matrix.slice_cols(0, body_), strip, box, strips.count, body_);
  tails_ = joins_tails
               ? tensor_map(matrix.slice_cols(first, strips.used_columns()), strip, box)
               : encoded(matrix.slice_cols(first, first + cases - body_), strip, box, strips.count, strips.tail());
}

}  // namespace cudaconv::sm90
