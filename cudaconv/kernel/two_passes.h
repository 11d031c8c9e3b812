// Runs work that needs two sums over each channel before it can write any of that channel, and reads memory once.
//
// A job supplies:
//   Element, Channel                  the images' type, and what it knows of a channel
//   channel(c)
//   load(row, pack)                   a Held
//   prepare(channel, held)            changes that as both passes need it
//   add(channel, held, lanes, sums)   adds the terms of the pack's first lanes
//   finish(c, sums, channel, leads)   completes the channel; one caller `leads`, and writes what there is to write
//   store(channel, held, row, pack)
//
// On the GPU a block keeps a chunk of a channel in shared memory, publishes its sums, and waits for those of the
// channel's other chunks, which it adds in a fixed order. All blocks are resident, and a channel has no more chunks
// than there are blocks, so the wait ends.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/sink.h"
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
      : row_packs(checked_count(pack_count(images))),
        channels(image.channels),
        pixels(static_cast<int>(image.pixels())),
        count(checked_count(image.pixels() * row_packs.value())),
        cases(static_cast<int>(images.cols())) {}

  struct Spot {
    int row, pack;
  };

  NVMATRIX_HD Spot spot(int channel, int index) const {
    const auto [pixel, pack] = row_packs.divide(index);
    return {channel * pixels + pixel, pack};
  }

  Divisor row_packs;
  int channels, pixels, count, cases;
};

namespace two_passes {

template <class Job>
void run_on_cpu(const ChannelPacks& packs, const Job& job) {
  using T = typename Job::Element;
  nvmatrix::cpu::parallel_for(packs.channels, ceil_div(kCallsPerTask, packs.count), [&](Index begin, Index end) {
    for (int c = static_cast<int>(begin); c < end; ++c) {
      auto channel = job.channel(c);
      const auto for_each_pack = [&](const auto& visit) {
        for (int i = 0; i < packs.count; ++i) {
          const auto [row, pack] = packs.spot(c, i);
          Held held = job.load(row, pack);
          job.prepare(channel, held);
          visit(held, row, pack);
        }
      };
      Sums<double> total{};
      for_each_pack([&](const Held& held, int /*row*/, int pack) {
        Sums<Real<T>> sums{};
        job.add(channel, held, packs.cases - pack * kLanes<T>, sums);
        total = total + Sums<double>{sums.first, sums.second};
      });
      job.finish(c, {static_cast<Real<T>>(total.first), static_cast<Real<T>>(total.second)}, channel, true);
      for_each_pack([&](const Held& held, int row, int pack) { job.store(channel, held, row, pack); });
    }
  });
}

#ifdef __CUDACC__
inline constexpr int kLoadsAtOnce = 3;
inline constexpr int kPacksAtOnce = kLoadsAtOnce * kBlockThreads;
inline constexpr int kMostHeldPacks = 2 * kPacksAtOnce;

// No sum has these bits: the GPU's only NaN is positive.
inline constexpr unsigned long long kUnpublished = ~0ULL;

struct Chunks {
  Divisor per_channel;
  int packs;        // in each
  int held_texels;  // of a Held; 0 if a chunk is too large to be kept, and is loaded again
  unsigned long long* published;
};

struct Unpublish {
  unsigned long long* published;

  NVMATRIX_HD void operator()(Index /*row*/, Index item) const { published[item] = kUnpublished; }
};

template <class Job>
__global__ void __launch_bounds__(kBlockThreads, 4)
    kernel(const ChannelPacks packs, const Chunks chunks, const Job job) {
  extern __shared__ Texel kept[];
  await_earlier_kernels();
  for (int item = blockIdx.x; item < packs.channels * chunks.per_channel.value(); item += gridDim.x) {
    const auto [c, chunk] = chunks.per_channel.divide(item);
    const int begin = chunk * chunks.packs;
    const int count = min(chunks.packs, packs.count - begin);
    auto channel = job.channel(c);
    Sums<float> sums{};
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kPacksAtOnce) {
      Held held[kLoadsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        const auto [row, pack] = packs.spot(c, begin + first + i * kBlockThreads);
        if (first + i * kBlockThreads < count) held[i] = job.load(row, pack);
      }
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        const int index = first + i * kBlockThreads;
        if (index >= count) break;
        const int pack = packs.spot(c, begin + index).pack;
        job.prepare(channel, held[i]);
        job.add(channel, held[i], packs.cases - pack * kLanes<typename Job::Element>, sums);
        if (chunks.held_texels > 0) kept[index] = held[i].first;
        if (chunks.held_texels > 1) kept[chunks.packs + index] = held[i].second;
      }
    }
    sums = BlockTeam{}.reduce(sums, Plus{});
    if (chunks.per_channel.value() > 1) {
      volatile unsigned long long* const published = chunks.published + (item - chunk);
      if (threadIdx.x == 0) published[chunk] = nvmatrix::bit_cast<unsigned long long>(sums);
      sums = {};
      for (int other = threadIdx.x; other < chunks.per_channel.value(); other += kBlockThreads) {
        unsigned long long bits = published[other];
        while (bits == kUnpublished) bits = published[other];
        sums = sums + nvmatrix::bit_cast<Sums<float>>(bits);
      }
      sums = BlockTeam{}.reduce(sums, Plus{});
    }
    job.finish(c, sums, channel, chunk == 0 && threadIdx.x == 0);
#pragma unroll 1
    for (int index = threadIdx.x; index < count; index += kBlockThreads) {
      const auto [row, pack] = packs.spot(c, begin + index);
      Held held{};
      if (chunks.held_texels > 0) {
        held.first = kept[index];
        if (chunks.held_texels > 1) held.second = kept[chunks.packs + index];
      } else {
        held = job.load(row, pack);
        job.prepare(channel, held);
      }
      job.store(channel, held, row, pack);
    }
  }
}

template <class Job>
void run_on_gpu(Context& context, const ChannelPacks& packs, const Job& job, int held_texels) {
  const int most_held = kMostHeldPacks * 2 / held_texels;
  const auto bytes_for = [&](int chunk_packs) { return chunk_packs * held_texels * static_cast<int>(sizeof(Texel)); };
  const int most_chunks = resident_blocks(context, kernel<Job>, kBlockThreads, bytes_for(most_held));
  // A small layer is cut finer, to fill the GPU.
  const int wanted = std::max(ceil_div(packs.count, most_held),
                              std::min(most_chunks / packs.channels, ceil_div(packs.count, kPacksAtOnce)));
  const int chunk_packs = round_up(ceil_div(packs.count, std::min(wanted, most_chunks)), kWarpSize);
  const int per_channel = ceil_div(packs.count, chunk_packs);
  const int items = checked_count(Index{packs.channels} * per_channel);
  const bool keeps = chunk_packs <= most_held;
  Chunks chunks{Divisor(per_channel), chunk_packs, keeps ? held_texels : 0, nullptr};
  if (per_channel > 1) {
    chunks.published = static_cast<unsigned long long*>(context.scratch(items * Index{sizeof kUnpublished}));
    launch(context, 1, items, Unpublish{chunks.published});
  }
  // With whole channels in a wave, no block waits for one that has other work to do first.
  const int blocks = per_channel > 1 ? std::min(items, most_chunks / per_channel * per_channel) : items;
  start(context, kernel<Job>,
        {static_cast<unsigned>(blocks), kBlockThreads, keeps ? bytes_for(chunk_packs) : 0, per_channel > 1}, packs,
        chunks, job);
}
#endif

}  // namespace two_passes

/// `held_texels` is 1 if the job does not use Held::second.
template <class Job>
void run_two_passes([[maybe_unused]] Context& context, const ChannelPacks& packs, const Job& job,
                    [[maybe_unused]] int held_texels) {
#ifdef __CUDACC__
  if constexpr (!std::is_same_v<typename Job::Element, double>) {
    if (context.on_gpu()) return two_passes::run_on_gpu(context, packs, job, held_texels);
  }
#endif
  if (context.on_gpu()) throw nvmatrix::DeviceError("batch normalisation in float64 runs on the CPU only");
  two_passes::run_on_cpu(packs, job);
}

}  // namespace cudaconv
