// What is drawn for each case is worked out once, as a Cut. On the GPU a block does that for its cases, and then each
// thread takes eight of them through row after row: a warp's reads then lie in few lines, and so do its writes.
#include "cudaconv/gather.h"

#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/math.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv {
namespace {

using namespace nvmatrix::kernel;

constexpr int kCasesPerThread = 8;
constexpr int kColours = 3;

// Rows of the step's random numbers for a case.
constexpr Index kCropDraw = 0;
constexpr Index kColourDraw = 1;

// Where the crop of one case lies among its stored values.
struct Window {
  int origin, channel_step, y_step, x_step;
};

NVMATRIX_HD Window window_of(const CaseSource& source, const Gather& request, Index stored_row, Index place) {
  const ImageTransform& t = source.transform;
  const bool own_size = source.image_sizes.data != nullptr;
  const int height = own_size ? source.image_sizes.get<int>(stored_row, 0) : t.stored.height;
  const int width = own_size ? source.image_sizes.get<int>(stored_row, 1) : t.stored.width;
  const int mask = t.even_border ? ~1 : ~0;
  const Extent margin{(height - t.crop.y) & mask, (width - t.crop.x) & mask};
  Extent corner{request.view.y * margin.y / 2, request.view.x * margin.x / 2};
  bool flip = request.view.flip;
  if (request.training) {
    const RandomWords words = request.key.words(kCropDraw, place);
    if (t.random_crop) corner = {to_choice(words.word[0], margin.y + 1), to_choice(words.word[1], margin.x + 1)};
    if (t.random_flip) flip = to_choice(words.word[2], 2) == 1;
  }
  const int pixel_step = own_size ? t.stored.channels : 1;
  return {(corner.y * width + corner.x + (flip ? t.crop.x - 1 : 0)) * pixel_step, own_size ? 1 : height * width,
          width * pixel_step, flip ? -pixel_step : pixel_step};
}

NVMATRIX_HD float colour_shift(const ImageTransform& t, const StepKey& key, Index place, int channel) {
  float shift = 0;
  for (int component = 0; component < 3; ++component) {
    const RandomWords words = key.words(kColourDraw + component, place);
    shift += t.colour_basis[channel][component] * to_normal<float>(words.word[0], words.word[1]);
  }
  return t.colour_noise * shift;
}

// One case of the minibatch.
struct alignas(16) Cut {
  Index origin;  // among all the stored values
  int channel_step, y_step, x_step;
  float noise[kColours];
};

NVMATRIX_HD Cut cut_of(const CaseSource& source, const Gather& request, Index col) {
  const Index place = request.key.first_case + col;
  const Index position = request.key.state->cursor + place;
  const Index stored_row = source.order != nullptr ? source.order[position] : position;
  const Index start = stored_row * source.cases.stride;
  if (!source.is_image) return {start + request.view_index * source.view_step, 0, 0, 1, {}};
  const Window window = window_of(source, request, stored_row, place);
  Cut cut{start + window.origin, window.channel_step, window.y_step, window.x_step, {}};
  for (int channel = 0; channel < kColours && request.training && source.transform.colour_noise > 0; ++channel) {
    cut.noise[channel] = colour_shift(source.transform, request.key, place, channel);
  }
  return cut;
}

// Makes rows of the minibatch for one thread's cases.
template <class T>
class RowMaker {
 public:
  NVMATRIX_HD RowMaker(const CaseSource& source, const Gather& request)
      : cases_(source.cases),
        mean_(source.mean),
        crop_(source.transform.crop),
        scale_(source.transform.scale),
        shift_(source.transform.shift),
        noise_(request.training ? source.transform.colour_noise : 0),
        first_row_(static_cast<int>(request.first_row)),
        is_image_(source.is_image) {}

  /// The cuts are `cut_step` apart, and all exist; only `count` values are stored.
  NVMATRIX_HD void make(int batch_row, const Cut* cuts, int cut_step, T* target, int count) const {
    const int row = first_row_ + batch_row;
    const int line = is_image_ ? row / crop_.x : 0;
    const int channel = is_image_ ? line / crop_.y : 0;
    const int y = line - channel * crop_.y;
    const int x = row - line * crop_.x;
    R values[kCasesPerThread];
    const auto load = [&](const auto& read) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCasesPerThread; ++i) {
        const Cut& cut = cuts[i * cut_step];
        values[i] = read(cut.origin + (channel * cut.channel_step + y * cut.y_step + x * cut.x_step));
      }
    };
    if (cases_.dtype == DType::kUInt8) {
      load([&](Index i) { return static_cast<R>(static_cast<const std::uint8_t*>(cases_.data)[i]); });
    } else {
      load([&](Index i) { return cases_.get<R>(0, i); });
    }
    if (is_image_) {
      const R mean = mean_ != nullptr ? static_cast<R>(mean_[row]) : R{0};
      for (R& value : values) value = static_cast<R>((value - mean) * scale_ + shift_);
    }
    if (is_image_ && noise_ > 0) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCasesPerThread; ++i) {
        values[i] = static_cast<R>((values[i] + cuts[i * cut_step].noise[channel]) / (1 + noise_));
      }
    }
    store(values, target, count);
  }

 private:
  using R = nvmatrix::Real<T>;

  static NVMATRIX_HD void store(const R (&values)[kCasesPerThread], T* target, int count) {
    if (count >= kCasesPerThread && reinterpret_cast<std::uintptr_t>(target) % sizeof(Texel) == 0) {
      NVMATRIX_UNROLL
      for (int first = 0; first < kCasesPerThread; first += kLanes<T>) {
        Pack<T> pack;
        NVMATRIX_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) pack[i] = values[first + i];
        store_aligned(target + first, narrow(pack));
      }
      return;
    }
    NVMATRIX_UNROLL
    for (int i = 0; i < kCasesPerThread; ++i) {
      if (i < count) target[i] = static_cast<T>(values[i]);
    }
  }

  AnyRef cases_;
  const float* mean_;
  Extent crop_;
  float scale_, shift_, noise_;
  int first_row_;
  bool is_image_;
};

template <class T>
struct Batch {
  T* data;
  Index stride;
  int rows, cols;
};

template <class T>
void gather_on_cpu(const Gather& request, const Batch<T>& batch) {
  constexpr Index kRowsPerTask = 256;
  std::vector<Cut> cuts(nvmatrix::round_up(batch.cols, kCasesPerThread));
  for (int col = 0; col < std::ssize(cuts); ++col) {
    cuts[col] = cut_of(*request.source, request, std::min(col, batch.cols - 1));
  }
  nvmatrix::cpu::parallel_for(batch.rows, kRowsPerTask, [&](Index begin, Index end) {
    const RowMaker<T> maker(*request.source, request);
    for (int col = 0; col < batch.cols; col += kCasesPerThread) {
      for (Index row = begin; row < end; ++row) {
        maker.make(static_cast<int>(row), &cuts[col], 1, batch.data + row * batch.stride + col, batch.cols - col);
      }
    }
  });
}

#ifdef __CUDACC__
constexpr int kThreadsAcross = 4;
constexpr int kCasesPerBlock = kThreadsAcross * kCasesPerThread;
constexpr int kThreadsDown = kBlockThreads / kThreadsAcross;

template <class T>
__global__ void __launch_bounds__(kBlockThreads) gather_kernel(const Gather request, const Batch<T> batch) {
  __shared__ Cut cuts[kCasesPerThread][kThreadsAcross];
  await_earlier_kernels();
  const RowMaker<T> maker(*request.source, request);
  const int first_col = blockIdx.x * kCasesPerBlock;
  if (const int i = threadIdx.x; i < kCasesPerBlock) {
    cuts[i % kCasesPerThread][i / kCasesPerThread] =
        cut_of(*request.source, request, smaller(first_col + i, batch.cols - 1));
  }
  __syncthreads();
  const int across = threadIdx.x % kThreadsAcross;
  const int col = first_col + across * kCasesPerThread;
  for (Index row = blockIdx.y * kThreadsDown + threadIdx.x / kThreadsAcross; row < batch.rows && col < batch.cols;
       row += gridDim.y * kThreadsDown) {
    maker.make(static_cast<int>(row), &cuts[0][across], kThreadsAcross, batch.data + row * batch.stride + col,
               batch.cols - col);
  }
}

template <class T>
void gather_on_gpu(Context& context, const Gather& request, const Batch<T>& batch) {
  constexpr int kBlocksPerMultiprocessor = 12;
  const int across = nvmatrix::ceil_div(batch.cols, kCasesPerBlock);
  const int wanted = nvmatrix::gpu_info(context.device()).multiprocessors * kBlocksPerMultiprocessor;
  const int down = std::min(nvmatrix::ceil_div(batch.rows, kThreadsDown), nvmatrix::ceil_div(wanted, across));
  start(context, gather_kernel<T>, {dim3(across, down), kBlockThreads}, request, batch);
}
#endif

}  // namespace

void gather(Context& context, const Gather& request, const NVMatrix& batch) {
  nvmatrix::require(context, batch, batch.rows(), batch.cols(), batch.dtype(), "gather: the minibatch");
  if (batch.size() == 0) return;
  if (std::max(batch.rows(), batch.cols()) > kMaxRows) throw OperandError("gather: ", batch, " is too large");
  const auto run = [&]<class T>() {
    const Batch<T> target{batch.data<T>(), batch.stride(), static_cast<int>(batch.rows()),
                          static_cast<int>(batch.cols())};
#ifdef __CUDACC__
    if (context.on_gpu()) return gather_on_gpu(context, request, target);
#endif
    gather_on_cpu(request, target);
  };
  batch.dtype() == DType::kInt32 ? run.operator()<std::int32_t>() : nvmatrix::with_float_type(batch.dtype(), run);
}

}  // namespace cudaconv
