// Where the packs of plain images lie in their strips.
#pragma once

#include "cudaconv/kernel/sink.h"
#include "cudaconv/strip_layout.h"
#include "nvmatrix/kernel/divisor.h"

namespace cudaconv {

class StripPlaces {
 public:
  struct Place {
    Index row, pack;
  };

  /// `image` is the whole one.
  StripPlaces(const ImageShape& image, StripLayout layout)
      : layout_(layout), strip_pixels_(static_cast<int>(layout.strip_of(image).pixels())), count_(layout.count) {}

  NVMATRIX_HD Place of(Index row, Index pack) const {
    const auto [outer, pixel] = strip_pixels_.divide(static_cast<int>(row));
    const auto [channel, strip] = count_.divide(outer);
    return {channel * strip_pixels_.value() + pixel,
            layout_.column(strip, static_cast<int>(pack) * kLanes<BFloat16>) / kLanes<BFloat16>};
  }

 private:
  StripLayout layout_;
  Divisor strip_pixels_, count_;
};

/// A reader of strips that takes the rows and packs of plain images.
template <class Reader>
struct FromStrips {
  StripPlaces places;
  Reader strips;

  NVMATRIX_HD Texel operator()(Index row, Index pack) const {
    const StripPlaces::Place place = places.of(row, pack);
    return strips(place.row, place.pack);
  }
};

/// The same for a Sink.
struct IntoStrips {
  StripPlaces places;
  Sink<BFloat16> strips;

  NVMATRIX_HD void store(Index row, Index pack, const Pack<BFloat16>& values) const {
    const StripPlaces::Place place = places.of(row, pack);
    strips.store(place.row, place.pack, values);
  }
};

}  // namespace cudaconv
