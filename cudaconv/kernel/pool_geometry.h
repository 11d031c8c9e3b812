// A PoolShape and its argmax, as kernels see them.
#pragma once

#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/kernel/sink.h"
#include "cudaconv/strip_layout.h"
#include "nvmatrix/kernel/any_ref.h"

namespace cudaconv {

struct Interval {
  int begin, end;
};

class PoolAxis {
 public:
  PoolAxis(int length, int outputs, int window, int stride, int start)
      : length_(length), outputs_(outputs), window_(window), start_(start), stride_(stride) {}

  NVMATRIX_HD int window() const { return window_; }
  NVMATRIX_HD int origin(int output) const { return start_ + output * stride_.value(); }

  NVMATRIX_HD Interval pixels_of(int output) const {
    return {larger(origin(output), 0), smaller(origin(output) + window_, length_)};
  }

  NVMATRIX_HD Interval windows_over(int pixel) const {
    const int offset = pixel - start_;
    if (offset < 0) return {0, 0};
    return {offset < window_ ? 0 : stride_.divide(offset - window_).quotient + 1,
            smaller(stride_.divide(offset).quotient + 1, outputs_)};
  }

 private:
  int length_, outputs_, window_, start_;
  Divisor stride_;
};

struct PoolGeometry {
  explicit PoolGeometry(const PoolShape& s)
      : input(s.input),
        output(s.output()),
        down(s.input.height, s.outputs.y, s.window.y, s.stride.y, s.start.y),
        across(s.input.width, s.outputs.x, s.window.x, s.stride.x, s.start.x),
        kind(s.kind) {}

  // The place of a pixel in the window of an output.
  NVMATRIX_HD int place(int y, int x, int out_y, int out_x) const {
    return (y - down.origin(out_y)) * across.window() + x - across.origin(out_x);
  }

  template <class R>
  NVMATRIX_HD R sum_scale(int out_y, int out_x) const {
    const Interval ys = down.pixels_of(out_y);
    const Interval xs = across.pixels_of(out_x);
    return kind == PoolKind::kSum ? R{1} : R{1} / static_cast<R>((ys.end - ys.begin) * (xs.end - xs.begin));
  }

  // Calls visit(input row, place in the window) for each pixel under an output, in row-major order.
  template <class Visit>
  NVMATRIX_HD void for_each_pixel(ImageCoord out, const Visit& visit) const {
    const Interval ys = down.pixels_of(out.y);
    const Interval xs = across.pixels_of(out.x);
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) visit(input.row(out.channel, y, x), place(y, x, out.y, out.x));
    }
  }

  // Calls visit(output row, y, x) for each window over a pixel.
  template <class Visit>
  NVMATRIX_HD void for_each_window(ImageCoord in, const Visit& visit) const {
    const Interval ys = down.windows_over(in.y);
    const Interval xs = across.windows_over(in.x);
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) visit(output.row(in.channel, y, x), y, x);
    }
  }

  ImageRows input, output;
  PoolAxis down, across;
  PoolKind kind;
};

// The argmax offsets, for one pack of T at a time.
template <class T>
class ArgmaxRef {
 public:
  struct Places {
    int lane[kLanes<T>];
  };

  explicit ArgmaxRef(const NVMatrix* argmax) {
    if (argmax == nullptr) return;
    ref_ = AnyRef::of(*argmax);
    cols_ = argmax->cols();
    vectors_ = argmax->dtype() == DType::kUInt8 && argmax->is_aligned();
  }

  NVMATRIX_HD Places load(Index row, Index pack) const {
    Places places{};
    if (vectors_) {
      const auto bytes = load_aligned<Bytes>(address(row, pack));
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) places.lane[i] = bytes.lane[i];
    } else {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        if (pack * kLanes<T> + i < cols_) places.lane[i] = ref_.get<int>(row, pack * kLanes<T> + i);
      }
    }
    return places;
  }

  NVMATRIX_HD void store(Index row, Index pack, const Places& places) const {
    if (vectors_ && (pack + 1) * kLanes<T> <= cols_) {
      Bytes bytes;
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) bytes.lane[i] = static_cast<std::uint8_t>(places.lane[i]);
      store_aligned(address(row, pack), bytes);
    } else {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        if (pack * kLanes<T> + i < cols_) ref_.set(row, pack * kLanes<T> + i, places.lane[i]);
      }
    }
  }

  /// For aligned bytes.
  NVMATRIX_HD PlaceBytes load_bytes(Index row, Index pack) const {
    return load_aligned<PlaceBytes>(address(row, pack));
  }

  NVMATRIX_HD void store_bytes(Index row, Index pack, const PlaceBytes& bytes) const {
    if ((pack + 1) * kLanes<T> <= cols_) return store_aligned(address(row, pack), bytes);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (pack * kLanes<T> + i >= cols_) return;
      static_cast<std::uint8_t*>(address(row, pack))[i] = static_cast<std::uint8_t>(bytes.word[i / 4] >> i % 4 * 8);
    }
  }

 private:
  struct alignas(kLanes<T>) Bytes {
    std::uint8_t lane[kLanes<T>];
  };

  NVMATRIX_HD void* address(Index row, Index pack) const {
    return static_cast<std::uint8_t*>(ref_.data) + row * ref_.stride + pack * kLanes<T>;
  }

  AnyRef ref_;
  Index cols_ = 0;  // 0 if there are no argmax, so that nothing is stored
  bool vectors_ = false;
};

inline void require_argmax(const Context& context, const PoolShape& shape, const NVMatrix& argmax, Index cases) {
  nvmatrix::require(context, argmax, shape.output().size(), cases, shape.argmax_dtype(), "pooling: the argmax");
}

inline void require_pool_of_strips(const Context& context, const PoolShape& shape, StripLayout layout,
                                   const NVMatrix& strips, const NVMatrix& pooled) {
  shape.validate();
  if (shape.selects()) throw OperandError("only an average or a sum can cross strips");
  require_strips(context, strips, shape.input, layout);
  nvmatrix::require(context, pooled, shape.output().size(), layout.cases, DType::kBFloat16, "the pool of strips");
}

/// The side of the window if it is 2x2 or 3x3, for which there are kernels on packed bfloat16; otherwise 0.
inline int packed_window(const PoolShape& shape, const NVMatrix& images, const NVMatrix* argmax) {
  const bool suits =
      images.dtype() == DType::kBFloat16 && shape.selects() && (argmax == nullptr || argmax->is_aligned());
  return suits && (shape.window == Extent{2, 2} || shape.window == Extent{3, 3}) ? shape.window.x : 0;
}

}  // namespace cudaconv
