// Makes one row of a minibatch for eight cases, from their Cuts.
#pragma once

#include "cudaconv/kernel/cut.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv {

inline constexpr int kCasesPerThread = 8;
inline constexpr int kRunRows = 4;

template <class T>
class RowMaker {
 public:
  NVMATRIX_HD RowMaker(const CaseSource& source, const Gather& request)
      : cases_(source.cases),
        mean_(source.mean),
        gains_(source.gains),
        crop_(source.transform.crop),
        scale_(source.transform.scale),
        shift_(source.transform.shift),
        noise_(request.training ? source.transform.colour_noise : 0),
        cutout_(request.training ? source.transform.cutout : 0),
        first_row_(static_cast<int>(request.first_row)),
        is_image_(source.is_image),
        reflects_(is_image_ && source.transform.random_shift > 0),
        resamples_(is_image_ && request.training &&
                   (source.transform.random_resize > 0 || source.transform.saturation > 0)),
        picks_nearest_(source.is_mask && (cases_.dtype == DType::kUInt8 || cases_.dtype == DType::kInt32)),
        saturates_(source.transform.saturation > 0),
        jitters_(is_image_ && request.training &&
                 (noise_ > 0 || cutout_ > 0 || source.transform.brightness > 0 || source.transform.contrast > 0)) {}

  /// Whether it only crops and scales bytes. make<true>() is then the same as make<false>(), with far less code.
  NVMATRIX_HD bool is_plain() const { return cases_.dtype == DType::kUInt8 && !reflects_ && !resamples_ && !jitters_; }

  /// The cuts are `cut_step` apart, and all exist; only `count` values are stored.
  template <bool kPlain>
  NVMATRIX_HD void make(int batch_row, const Cut* cuts, int cut_step, T* target, int count) const {
    const int row = first_row_ + batch_row;
    const int line = is_image_ ? row / crop_.x : 0;
    const int channel = is_image_ ? line / crop_.y : 0;
    const int y = line - channel * crop_.y;
    const int x = row - line * crop_.x;
    R values[kCasesPerThread] = {};
    const auto for_each_case = [&](const auto& change) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCasesPerThread; ++i) values[i] = static_cast<R>(change(cuts[i * cut_step], values[i]));
    };
    const auto load = [&](const auto& place) {
      if (!kPlain && cases_.dtype != DType::kUInt8) {
        return for_each_case([&](const Cut& cut, R /*value*/) { return cases_.get<R>(0, place(cut)); });
      }
      for_each_case(
          [&](const Cut& cut, R /*value*/) { return static_cast<const std::uint8_t*>(cases_.data)[place(cut)]; });
    };
    if (!kPlain && resamples_) {
      // Long code, so it is not unrolled: the values move up to make room for each.
      NVMATRIX_KEEP_LOOP
      for (int next = 0; next < kCasesPerThread; ++next) {
        NVMATRIX_UNROLL
        for (int i = 1; i < kCasesPerThread; ++i) values[i - 1] = values[i];
        values[kCasesPerThread - 1] = static_cast<R>(resample(cuts[next * cut_step], channel, y, x));
      }
    } else if (!kPlain && reflects_) {
      load([&](const Cut& cut) { return cut.reflected(channel, cut.top + y, cut.left + cut.direction * x); });
    } else {
      load([&](const Cut& cut) { return cut.in_crop(channel, y, x); });
    }
    if (is_image_) standardise(values, row, channel);
    if (!kPlain && jitters_) {
      for_each_case([&](const Cut& cut, R value) {
        auto result = value * cut.contrast + cut.brightness;
        if (noise_ > 0) result = (result + cut.noise[channel]) / (1 + noise_);
        return y >= cut.hole.y && y < cut.hole.y + cutout_ && x >= cut.hole.x && x < cut.hole.x + cutout_ ? 0 : result;
      });
    }
    store(values, target, count);
  }

  /// Whether it is plain, and each kRunRows rows from the first are neighbouring pixels.
  NVMATRIX_HD bool has_runs() const {
    return is_plain() && is_image_ && crop_.x % kRunRows == 0 && first_row_ % kRunRows == 0;
  }

  /// make<true>() for such rows, `stride` apart. They share the work on addresses, and more loads are under way.
  NVMATRIX_HD void make_run(int batch_row, const Cut* cuts, int cut_step, T* target, Index stride, int count) const {
    const int row = first_row_ + batch_row, line = row / crop_.x, channel = line / crop_.y;
    std::uint8_t bytes[kRunRows][kCasesPerThread];
    NVMATRIX_UNROLL
    for (int i = 0; i < kCasesPerThread; ++i) {
      const Cut& cut = cuts[i * cut_step];
      const auto* pixel = static_cast<const std::uint8_t*>(cases_.data) +
                          cut.in_crop(channel, line - channel * crop_.y, row - line * crop_.x);
      NVMATRIX_UNROLL
      for (int next = 0; next < kRunRows; ++next, pixel += cut.crop_x_step) bytes[next][i] = *pixel;
    }
    NVMATRIX_UNROLL
    for (int next = 0; next < kRunRows; ++next) {
      R values[kCasesPerThread];
      NVMATRIX_UNROLL
      for (int i = 0; i < kCasesPerThread; ++i) values[i] = bytes[next][i];
      standardise(values, row + next, channel);
      store(values, target + next * stride, count);
    }
  }

 private:
  using R = nvmatrix::Real<T>;

  NVMATRIX_HD void standardise(R (&values)[kCasesPerThread], int row, int channel) const {
    const R mean = mean_ != nullptr ? static_cast<R>(mean_[row]) : R{0};
    const float scale = gains_ != nullptr ? scale_ * gains_[channel] : scale_;
    for (R& value : values) value = static_cast<R>((value - mean) * scale + shift_);
  }

  NVMATRIX_HD float resample(const Cut& cut, int channel, int y, int x) const {
    const float down = cut.box_top + (static_cast<float>(y) + 0.5F) * cut.box_y_step - 0.5F;
    const float across = cut.box_left + (static_cast<float>(x) + 0.5F) * cut.box_x_step - 0.5F;
    if (picks_nearest_) {
      const auto nearest = [](float place) { return static_cast<int>(std::floor(place + 0.5F)); };
      return cases_.get<float>(0, cut.reflected(channel, nearest(down), nearest(across)));
    }
    const float top = std::floor(down);
    const float left = std::floor(across);
    float own = 0, grey = 0;
    NVMATRIX_KEEP_LOOP
    for (int colour = saturates_ ? 0 : channel; colour < (saturates_ ? kColours : channel + 1); ++colour) {
      float value = 0;
      for (int i = 0; i < 4; ++i) {
        const float weight =
            (i / 2 == 0 ? 1 - (down - top) : down - top) * (i % 2 == 0 ? 1 - (across - left) : across - left);
        const Index place = cut.reflected(colour, static_cast<int>(top) + i / 2, static_cast<int>(left) + i % 2);
        value += weight * cases_.get<float>(0, place);
      }
      grey += value * (colour == 0 ? 0.299F : colour == 1 ? 0.587F : 0.114F);
      if (colour == channel) own = value;
    }
    return saturates_ ? grey + cut.saturation * (own - grey) : own;
  }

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
  const float* gains_;
  Extent crop_;
  float scale_, shift_, noise_;
  int cutout_, first_row_;
  bool is_image_, reflects_, resamples_, picks_nearest_, saturates_, jitters_;
};

}  // namespace cudaconv
