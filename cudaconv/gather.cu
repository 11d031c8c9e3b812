// A thread makes a short run of rows of one case: its reads are then adjacent, and so are a warp's writes.
#include "cudaconv/gather.h"

#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/math.h"

namespace cudaconv {
namespace {

using namespace nvmatrix::kernel;

constexpr int kRun = 8;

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

template <class T>
struct GatherRuns {
  using R = nvmatrix::Real<T>;

  Gather request;
  T* batch;
  Index stride, rows;

  NVMATRIX_HD void operator()(Index run, Index col) const {
    const CaseSource& source = *request.source;
    const Index place = request.key.first_case + col;
    const Index position = request.key.state->cursor + place;
    const Index stored_row = source.order != nullptr ? source.order[position] : position;
    const auto first = static_cast<int>(request.first_row + run * kRun);
    const auto count = static_cast<int>(smaller<Index>(rows - run * kRun, kRun));
    // All loads come before the first store, which for all the compiler knows could change them.
    R values[kRun] = {};
    if (source.is_image) {
      read_image(source, stored_row, place, first, count, values);
    } else {
      for (int i = 0; i < kRun; ++i) {
        if (i < count) values[i] = source.cases.get<R>(stored_row, request.view_index * source.view_step + first + i);
      }
    }
    for (int i = 0; i < kRun; ++i) {
      if (i < count) batch[(run * kRun + i) * stride + col] = static_cast<T>(values[i]);
    }
  }

  NVMATRIX_HD void read_image(const CaseSource& source, Index stored_row, Index place, int first, int count,
                              R (&values)[kRun]) const {
    const ImageTransform& t = source.transform;
    const Window window = window_of(source, request, stored_row, place);
    const bool noisy = request.training && t.colour_noise > 0;
    int x = first % t.crop.x;
    int y = first / t.crop.x % t.crop.y;
    int channel = first / t.crop.x / t.crop.y;
    int channels[kRun];
    for (int i = 0; i < kRun; ++i) {
      channels[i] = channel;
      if (i >= count) continue;
      const int stored = window.origin + channel * window.channel_step + y * window.y_step + x * window.x_step;
      const R mean = source.mean != nullptr ? static_cast<R>(source.mean[first + i]) : R{0};
      values[i] = static_cast<R>((source.cases.get<R>(stored_row, stored) - mean) * t.scale + t.shift);
      x = x + 1 == t.crop.x ? 0 : x + 1;
      y = x > 0 ? y : y + 1 == t.crop.y ? 0 : y + 1;
      channel += x == 0 && y == 0 ? 1 : 0;
    }
    if (!noisy) return;
    float shift = 0;
    for (int i = 0; i < kRun; ++i) {
      if (i < count && (i == 0 || channels[i] != channels[i - 1]))
        shift = colour_shift(t, request.key, place, channels[i]);
      values[i] = static_cast<R>((values[i] + shift) / (1 + t.colour_noise));
    }
  }
};

}  // namespace

void gather(Context& context, const Gather& request, const NVMatrix& batch) {
  nvmatrix::require(context, batch, batch.rows(), batch.cols(), batch.dtype(), "gather: the minibatch");
  const auto run = [&]<class T>() {
    launch(context, nvmatrix::ceil_div(batch.rows(), kRun), batch.cols(),
           GatherRuns<T>{request, batch.data<T>(), batch.stride(), batch.rows()});
  };
  batch.dtype() == DType::kInt32 ? run.operator()<std::int32_t>() : nvmatrix::with_float_type(batch.dtype(), run);
}

}  // namespace cudaconv
