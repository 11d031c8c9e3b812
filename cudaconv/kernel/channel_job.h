// Work that needs two sums over each channel before it can write any of that channel.
//
// A job sees its images as arrays of texels, and supplies:
//   Element, Channel                    the images' type, and what it knows of a channel
//   kHeld, first, second                the one or two arrays that a Held comes from
//   kIsShort                            whether its code is short enough to be repeated
//   channel(c)
//   early(texel), late(texel)           what else each pass reads
//   prepare(channel, held, early)       changes held.second as both passes need it, and says if it did
//   add(channel, held, index, sums)     adds the terms of the cases in the channel's pack of that index
//   finish(c, sums, channel, leads)     completes the channel; one caller `leads`, and writes what there is to write
//   stores(), store(channel, held, late, index, texel)   whether there is a second pass, and that pass
//   prepare_run(run), add_run(run, prepared), store_run(run, prepared)     the same for a ChannelRun, on the CPU
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/sink.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {

struct Held {
  Texel first, second;
};

template <class R>
struct alignas(2 * sizeof(R)) Sums {
  R first, second;

  NVMATRIX_HD Sums operator+(const Sums& other) const { return {first + other.first, second + other.second}; }
};

/// The packs of one channel, counted along its rows.
struct ChannelPacks {
  ChannelPacks(const ImageShape& image, const NVMatrix& images)
      : row_packs(checked_count(row_packs_of(images))),
        channels(image.channels),
        count(checked_count(image.pixels() * row_packs)),
        cases(static_cast<int>(images.cols())) {}

  NVMATRIX_HD Index texel(int channel, int index) const { return Index{channel} * count + index; }

  int row_packs, channels, count, cases;
};

template <class Job>
NVMATRIX_HD Held load_held(const Job& job, Index texel) {
  return {load_aligned<Texel>(job.first + texel), Job::kHeld == 2 ? load_aligned<Texel>(job.second + texel) : Texel{}};
}

}  // namespace cudaconv
