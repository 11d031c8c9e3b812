// How the kernels of stem.h move over the images. A block goes down a few columns of the convolution's output, for 64
// cases and 64 filters. For each column it keeps a ring of bands, of which a window is the last few; so an output costs
// the load of one band. One thread loads, and two warpgroups multiply.
#pragma once

#include "cudaconv/gpu/banks.h"
#include "cudaconv/sm90/fprop_extras.cuh"
#include "cudaconv/sm90/pieces.h"
#include "cudaconv/sm90/ptx/registers.cuh"
#include "cudaconv/sm90/tensor_maps.h"
#include "cudaconv/stem.h"

namespace cudaconv::sm90::sweep {

using nvmatrix::BFloat16;
using nvmatrix::kTexelBytes;

inline constexpr int kWarpgroups = 2;
inline constexpr int kMultiplyingWarps = kWarpgroups * kGroupWarps;
inline constexpr int kThreads = (kWarpgroups + 1) * kGroupThreads;
inline constexpr int kMultiplyingRegisters = 232;
inline constexpr int kLoadingRegisters = 40;

/// A thread's share of a box of 64 filters by 64 cases: two packs for each of its rows, in pairs as the sums are.
inline constexpr int kPacks = 4;
using Packs = Texel[kPacks];

/// A pooled pixel's gradient is such a box, and its argmax follows it.
inline constexpr int kGradientBytes = kSliceRows * kLineBytes;
inline constexpr int kPooledPixelBytes = kGradientBytes + kSliceRows * kLineLength;

/// What the lane names to load or store a pack, among its warp's 16 swizzled lines.
__device__ inline int matrix_row_of(int pack) {
  return ptx::swizzled(pack / 2 * 8 + lane_index() % 8, pack % 2 * 4 + lane_index() / 8);
}

/// Sixteen of their cases, as the first operand of a product.
__device__ __forceinline__ Texel slice_of(const Packs& packs, int slice) {
  const Texel &upper = packs[slice / 2], &lower = packs[2 + slice / 2];
  const int word = slice % 2 * 2;
  return {{upper.word[word], lower.word[word], upper.word[word + 1], lower.word[word + 1]}};
}

/// The same cases of the lines from `bands` on, as the second.
__device__ inline std::uint64_t slice_of(SharedAddress bands, int slice) {
  return ptx::operand_after(ptx::operand_after(ptx::operand_layout(kLineBytes, 16), bands),
                            slice * kSliceDepth * sizeof(BFloat16));
}

/// Where the columns' rings lie.
struct Rings {
  Bands bands;
  int stages;
  int repeats;  // of the first stages after the last, so that a product can take several bands at once

  constexpr int band_bytes() const { return bands.depth * kLineBytes; }
  constexpr int column_bytes() const { return (stages + repeats) * band_bytes(); }
};

class Sweep {
 public:
  Sweep(const ConvShape& conv, Extent pooled, const NVMatrix& x, int band_depth, int strip_width, Tail tail = {})
      : image_map_(map_of(x, conv.input, conv)),
        conv_(conv),
        channels_(conv.input.channels),
        band_depth_(band_depth),
        band_taps_(conv.stride.y * conv.kernel.x),
        pieces_(pooled, strip_width, x.cols(), most_blocks(x.device()), tail) {}

  /// `tails` may be null.
  Sweep(const Stem& stem, const NVMatrix& x, const NVMatrix* tails, int strip_width, bool with_row_above)
      : Sweep(stem.conv, stem.pool.outputs, x, Stem::kBands.depth, strip_width,
              {true, tails != nullptr ? stem.pool.outputs.y / stem.strips.count : 0, with_row_above}) {
    if (tails != nullptr) tail_map_ = map_of(*tails, stem.tails().value(), stem.conv);
  }

  /// A weight gradient has a bank for each warpgroup of a tile of filters.
  int banks() const { return kWarpgroups * pieces_.blocks(); }
  static __device__ int bank_of(int warp) { return blockIdx.x * kWarpgroups + warp / kGroupWarps; }

  Blocks blocks(int box_bytes) const {
    return {dim3(pieces_.blocks(), filter_tiles()), kThreads, SharedSpace::bytes_for(box_bytes)};
  }

  __device__ int height() const { return conv_.output.height; }
  __device__ int width() const { return conv_.output.width; }

  static __device__ int first_filter() { return blockIdx.y * kSliceRows; }
  __device__ ThreadRows rows_of(int warp) const {
    return {first_filter() + warp % kGroupWarps * kRowsPerWarp + lane_index() / 4, conv_.output.channels};
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_piece(const Visit& visit) const {
    pieces_.for_each(blockIdx.x, visit);
  }

  /// Fills the next stage with the first bands of the windows of outputs (y, x) and onwards.
  template <int kColumns>
  __device__ __forceinline__ void load_bands(Ring& ring, const Rings& rings, SharedAddress columns, const Piece& piece,
                                             int y, int x) const {
    const CUtensorMap& map = piece.in_strips ? tail_map_ : image_map_;
    const int first_case = piece.in_strips ? 0 : piece.first_case;
    const int top = y * conv_.stride.y - (piece.in_strips ? conv_.stride.y : conv_.padding.y);
    const int stage = ring.wait_until_free();
    const int copies = stage < rings.repeats ? 2 : 1;
    ptx::barrier_expect(ring.filled(stage), copies * kColumns * band_taps_ * channels_.value() * kLineBytes);
#pragma unroll 1
    for (int slot = stage; slot < rings.stages + rings.repeats; slot += rings.stages) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        ptx::load_box(columns + i * rings.column_bytes() + slot * rings.band_bytes(), map, ring.filled(stage),
                      first_case, 0, (x + i) * conv_.stride.x - conv_.padding.x, top, 0);
      }
    }
  }

  /// Calls visit(i, row) for the lines of a window that a thread's sums have, where sums[i] and sums[i + 2] would be
  /// theirs. `row` is that of the weights, or negative.
  template <int kLines, class Visit>
  __device__ __forceinline__ void for_each_line(int first_line, const Visit& visit) const {
#pragma unroll
    for (int lines = 0; lines < kLines; lines += kWarpSize) {
      const auto [band, line] = band_depth_.divide(first_line + lines + lane_index());
      const auto [in_band, channel] = channels_.divide(line);
      const int tap = band * band_taps_ + in_band, taps = conv_.kernel.y * conv_.kernel.x;
      const int own_row = in_band < band_taps_ && tap < taps ? channel * taps + tap : -1;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (lines + i / 2 * 8 >= kLines) break;
        visit(lines / 2 + i / 2 * 4 + i % 2, __shfl_sync(~0U, own_row, i / 2 * 8 + lane_index() % 4 * 2 + i % 2));
      }
    }
  }

  /// The sums of the lines from `first_line` on.
  template <int kSums>
  __device__ __forceinline__ void store(const Banks& banks, int warp, const float (&sums)[kSums],
                                        int first_line = 0) const {
    const ThreadRows rows = rows_of(warp);
    float* const origin = banks.address(bank_of(warp), 0, rows.first);
    for_each_line<2 * kSums>(first_line, [&](int i, int row) {
      float* const place = origin + row * static_cast<int>(banks.stride);
      if (row >= 0 && rows.has(0)) place[0] = sums[i];
      if (row >= 0 && rows.has(1)) place[8] = sums[i + 2];
    });
  }

 private:
  static CUtensorMap map_of(const NVMatrix& images, const ImageShape& image, const ConvShape& conv) {
    return tensor_map(images, image, {kLineLength, image.channels, {conv.stride.y, conv.kernel.x}});
  }

  int filter_tiles() const { return ceil_div(conv_.output.channels, kSliceRows); }

  // For each tile of filters.
  int most_blocks(nvmatrix::Device device) const {
    return std::max(std::min(nvmatrix::gpu_info(device).multiprocessors, kConvSumParts / kWarpgroups) / filter_tiles(),
                    1);
  }

  CUtensorMap image_map_, tail_map_{};
  ConvShape conv_;
  Divisor channels_, band_depth_;
  int band_taps_;
  Pieces pieces_;
};

/// A pool's gradient and argmax. A pixel that does not exist arrives as zeros.
struct PooledMaps {
  PooledMaps(const ImageShape& pooled, const NVMatrix& dy, const NVMatrix& argmax_bytes, StripLayout strips = {},
             bool joins_tails = false)
      : gradient(dy, pooled, {kLineLength, kSliceRows}, strips, joins_tails),
        argmax(tensor_map(argmax_bytes, pooled, {kLineLength, kSliceRows})),
        strip_rows(strips.strip_of(pooled).height) {}

  /// Fills the next stage with the pixels (row, piece.first_column) and onwards.
  template <int kPixels>
  __device__ __forceinline__ void load(Ring& ring, SharedAddress stages, const Piece& piece, int row) const {
    const int stage = ring.wait_until_free();
    ptx::barrier_expect(ring.filled(stage), kPixels * kPooledPixelBytes);
    const int y = piece.in_strips ? row - 1 : row;
    const auto [strip, in_strip] = piece.in_strips ? Divisor::Result{0, y} : strip_rows.divide(y);
    int column = piece.first_case;
    const CUtensorMap& gradient_map = gradient.map_of(column);
#pragma unroll
    for (int i = 0; i < 2 * kPixels; ++i) {
      ptx::load_box(stages + (stage * kPixels + i / 2) * kPooledPixelBytes + i % 2 * kGradientBytes,
                    i % 2 == 0 ? gradient_map : argmax, ring.filled(stage), i % 2 == 0 ? column : piece.first_case,
                    Sweep::first_filter(), piece.first_column + i / 2, i % 2 == 0 ? in_strip : y,
                    i % 2 == 0 ? strip : 0);
    }
  }

  StripMaps gradient;
  CUtensorMap argmax;
  Divisor strip_rows;
};

/// A warpgroup's place in the ring of bands.
class Window {
 public:
  __device__ Window(const Ring& ring, const Rings& rings) : ring_(ring), rings_(rings) {}

  /// Of one of its bands, in a column's ring.
  __device__ int offset(int band) const { return stage(band) * rings_.band_bytes(); }

  /// At the start of a piece: waits for all but the last band.
  __device__ void open() {
    for (int band = 1; band < rings_.bands.count; ++band) ring_.wait_until_full();
  }

  __device__ void wait_for_last_band() { ring_.wait_until_full(); }

  /// Returns the stage that it has left.
  __device__ int move_down() {
    const int left = top_;
    top_ = stage(1);
    return left;
  }

  __device__ void release(int stage) const { ring_.release(stage); }

  /// After a piece's last move.
  __device__ void close() {
    for (int band = 1; band < rings_.bands.count; ++band) release(move_down());
  }

 private:
  __device__ int stage(int band) const { return top_ + band - (top_ + band >= rings_.stages ? rings_.stages : 0); }

  Ring ring_;
  Rings rings_;
  int top_ = 0;
};

/// Once the barriers are set up.
template <class Load, class Multiply>
__device__ __forceinline__ void share_out(const Load& load, const Multiply& multiply) {
  ptx::fence_async_proxy();
  __syncthreads();
  await_earlier_kernels();
  const int warp = warp_index();
  if (warp < kMultiplyingWarps) {
    ptx::take_registers<kMultiplyingRegisters>();
    multiply(warp);
  } else {
    ptx::give_up_registers<kLoadingRegisters>();
    if (warp == kMultiplyingWarps && ptx::elect_one()) load();
  }
}

}  // namespace cudaconv::sm90::sweep
