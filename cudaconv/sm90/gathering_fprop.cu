// gpu/gathering_fprop.cuh, on wgmma. Each half of its block is a warpgroup.
#include "cudaconv/gpu/gathering_fprop.cuh"

#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/ptx/wgmma.cuh"

namespace cudaconv::sm90 {
namespace {

using gathering::kBoxBytes;
using gathering::kBoxSide;
using gathering::kPackBytes;

template <class Tile>
class Product {
  static constexpr int kAlongLines = sizeof(nvmatrix::BFloat16);
  static constexpr int kOctetBytes = Tile::kColumns * kPackBytes;
  static constexpr std::uint64_t kLines = ptx::operand_layout(kLineBytes, kBoxBytes);
  static constexpr std::uint64_t kOctets = ptx::layout_of_packs(kOctetBytes);

 public:
  __device__ Product(std::uint32_t ring, int warp) {
    constexpr std::uint32_t kWithinBlock = (1 << 18) - 1;  // higher bits are the block's place in its cluster
    const int column = Tile::half_column(warp);
    weights_ = (ring & kWithinBlock) + Tile::half_row(warp) * kLineBytes;
    images_ =
        (ring & kWithinBlock) + Tile::kImagesOffset +
        (Tile::kChannelPacks ? column * kPackBytes : column / kBoxSide * kBoxBytes + column % kBoxSide * kAlongLines);
  }

  static __device__ void publish() { ptx::fence_async_proxy(); }

  __device__ __forceinline__ void start(typename Tile::Sums& sums, int stage) const {
    ptx::pin(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int depth = 0; depth < kBoxSide; depth += kSliceDepth) {
      ptx::wgmma<true, !Tile::kChannelPacks>(
          sums, operand<kLines>(weights_ + stage, depth * kLineBytes),
          operand<Tile::kChannelPacks ? kOctets : kLines>(
              images_ + stage, depth * (Tile::kChannelPacks ? kOctetBytes / 8 : kLineBytes)));
    }
    ptx::wgmma_commit();
  }

  static __device__ __forceinline__ void finish(typename Tile::Sums& sums) {
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
  }

 private:
  // In halves, which saves carrying.
  template <std::uint64_t kLayout>
  static __device__ std::uint64_t operand(std::uint32_t address, int further) {
    return kLayout >> 32 << 32 | (address / 16 + (static_cast<std::uint32_t>(kLayout) + further / 16));
  }

  std::uint32_t weights_, images_;
};

}  // namespace

void gathering_fprop(const ConvCall& call, const GatheringTile& tile, const FpropProblem& problem,
                     const FpropOperands& operands, const Output& out) {
  (problem.packs_channels ? gathering::fprop<Product, true> : gathering::fprop<Product, false>)(call, tile, problem,
                                                                                                operands, out);
}

}  // namespace cudaconv::sm90
