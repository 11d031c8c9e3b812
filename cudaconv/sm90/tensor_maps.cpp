#include "cudaconv/sm90/tensor_maps.h"

#include <array>

#include "cudaconv/sm90/tiles.h"
#include "nvmatrix/cuda/check.h"

namespace cudaconv::sm90 {
namespace {

constexpr int kRank = 5;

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

// The matrix's columns are the innermost dimension, and its rows are `planes` stacks of `shape`.
CUtensorMap encode(const NVMatrix& matrix, const ImageShape& shape, Index planes, Extent box_pixels, int box_channels) {
  static const Encode encoder = find_encoder();
  const std::array<Index, kRank> sizes = {matrix.cols(), shape.width, shape.height, shape.channels, planes};
  const std::array<int, kRank> box = {kBoxSide, box_pixels.x, box_pixels.y, box_channels, 1};
  std::array<cuuint64_t, kRank> dimensions{};
  std::array<cuuint64_t, kRank> strides{};  // of the next dimension, in bytes
  std::array<cuuint32_t, kRank> box_dimensions{};
  std::array<cuuint32_t, kRank> element_steps{};
  for (int i = 0; i < kRank; ++i) {
    dimensions.at(i) = sizes.at(i);
    strides.at(i) = i == 0 ? matrix.stride() * size_of(matrix.dtype()) : strides.at(i - 1) * sizes.at(i);
    box_dimensions.at(i) = box.at(i);
    element_steps.at(i) = 1;
  }
  CUtensorMap map;
  const CUresult status =
      encoder(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, kRank, matrix.bytes(), dimensions.data(), strides.data(),
              box_dimensions.data(), element_steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw nvmatrix::DeviceError("the driver refused a tensor map of ", matrix, " as ", shape, " (error ", status, ')');
  }
  return map;
}

}  // namespace

CUtensorMap image_map(const NVMatrix& images, const ImageShape& shape, int groups, Extent box_pixels,
                      int box_channels) {
  return encode(images, {shape.channels / groups, shape.height, shape.width}, groups, box_pixels, box_channels);
}

CUtensorMap weight_map(const NVMatrix& weights, const ConvShape& shape, Extent box_taps, int box_channels) {
  return encode(weights, {shape.group_channels(), shape.kernel.y, shape.kernel.x}, weights.rows() / shape.bank_rows(),
                box_taps, box_channels);
}

}  // namespace cudaconv::sm90
