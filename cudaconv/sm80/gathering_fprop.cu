// gpu/gathering_fprop.cuh, on mma.sync. A warp multiplies 16 rows by all the columns of its half of the block.
#include "cudaconv/gpu/gathering_fprop.cuh"

#include "cudaconv/sm80/kernels.h"

namespace cudaconv::sm80 {
namespace {

using gathering::kBoxBytes;
using gathering::kBoxSide;
using gathering::kLineBytes;

template <class Tile>
struct Product {
  static constexpr int kSquare = 16;

  __device__ Product(std::uint32_t first_stage, int own_warp) : ring(first_stage), warp(own_warp) {}

  std::uint32_t ring;
  int warp;

  static __device__ void publish() {}

  static __device__ std::uint32_t pack_at(std::uint32_t boxes, int line, int pack) {
    return boxes + pack / 8 * kBoxBytes + line * kLineBytes + (pack % 8 ^ line % 8) * kPackBytes;
  }

  // A square's quarters are (near side, near depth), (far, near), (near, far) and (far, far).
  template <bool kAlongSide>
  static __device__ void load_square(std::uint32_t boxes, int side, int depth, std::uint32_t (&quarters)[4]) {
    const int lane = threadIdx.x % kWarpSize;
    ptx::load_matrices<kAlongSide>(
        kAlongSide ? pack_at(boxes, depth + lane / 16 * 8 + lane % 8, side / 8 + lane / 8 % 2)
                   : boxes + ((depth / 8 + lane / 16) * Tile::kColumns + side + lane % 16) * kPackBytes,
        quarters);
  }

  __device__ __forceinline__ void start(typename Tile::Sums& sums, int stage) const {
    auto& quads = reinterpret_cast<float (&)[Tile::kOwnColumns / 8][4]>(sums);
#pragma unroll
    for (int depth = 0; depth < kBoxSide; depth += kSquare) {
      std::uint32_t a[4], b[4];
      load_square<true>(ring + stage, Tile::warp_row(warp), depth, a);
#pragma unroll
      for (int column = 0; column < Tile::kOwnColumns; column += kSquare) {
        load_square<!Tile::kChannelPacks>(ring + stage + Tile::kImagesOffset, Tile::half_column(warp) + column, depth,
                                          b);
        ptx::mma(quads[column / 8], a, b[0], b[2]);
        ptx::mma(quads[column / 8 + 1], a, b[1], b[3]);
      }
    }
  }

  static __device__ void finish(typename Tile::Sums& /*sums*/) {}
};

}  // namespace

void gathering_fprop(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                     const Output& out) {
  const bool has_clusters =
      prepare(call.context, gathering::kernel<gathering::Shape<64, 64, true>, Product>, 0) >= cluster::kFirstCapability;
  const auto tiles = gathering_tiles(problem, has_clusters ? GatheringTile::kMostParts : 1);
  if (call.tile && (*call.tile < 0 || *call.tile >= std::ssize(tiles)))
    throw OperandError("this convolution has no sm80 tile ", *call.tile, "; they are 0 to ", tiles.size() - 1);
  const int multiprocessors = nvmatrix::gpu_info(call.context.device()).multiprocessors;
  const auto cycles = [&](const GatheringTile& tile) { return tile.cycles(problem, multiprocessors); };
  gathering::fprop<Product, true>(call, call.tile ? tiles[*call.tile] : std::ranges::min(tiles, {}, cycles), problem,
                                  operands, out);
}

}  // namespace cudaconv::sm80
