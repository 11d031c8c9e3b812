// Runs a job of channel_job.h, and reads memory once.
//
// On the GPU a block keeps a chunk of a channel in shared memory, publishes its sums, and waits for those of the
// channel's other chunks, which it adds in a fixed order. All blocks are resident, and a wave of them takes whole
// channels, so the wait ends.
#pragma once

#include "cudaconv/cpu/batch_norm_runs.h"
#include "cudaconv/kernel/channel_job.h"

#ifdef __CUDACC__
#include "cudaconv/kernel/two_passes_in_registers.cuh"
#include "cudaconv/sm80/ptx.cuh"
#endif

namespace cudaconv {

namespace two_passes {

template <class Job>
inline constexpr bool kHasRuns = std::is_same_v<typename Job::Element, float>;

template <class Body>
void for_each_channel(const ChannelPacks& packs, const Body& body) {
  nvmatrix::cpu::parallel_for(packs.channels, ceil_div(kCallsPerTask, packs.count), [&](Index begin, Index end) {
    for (int c = static_cast<int>(begin); c < end; ++c) body(c);
  });
}

template <class Job>
void run_on_cpu(const ChannelPacks& packs, const Job& job) {
  using R = Real<typename Job::Element>;
  for_each_channel(packs, [&](int c) {
    auto channel = job.channel(c);
    const auto finish = [&](Sums<double> total) {
      job.finish(c, {static_cast<R>(total.first), static_cast<R>(total.second)}, channel, true);
    };
    if constexpr (kHasRuns<Job>) {
      const ChannelRun run(packs, c, channel, job.first);
      const float* const prepared = job.prepare_run(run);
      finish(job.add_run(run, prepared));
      if (job.stores()) job.store_run(run, prepared);
    } else {
      const auto prepared = [&](int index) {
        Held held = load_held(job, packs.texel(c, index));
        job.prepare(channel, held, job.early(packs.texel(c, index)));
        return held;
      };
      Sums<double> total{};
      for (int i = 0; i < packs.count; ++i) {
        Sums<R> sums{};
        job.add(channel, prepared(i), i, sums);
        total = total + Sums<double>{sums.first, sums.second};
      }
      finish(total);
      for (int i = 0; job.stores() && i < packs.count; ++i)
        job.store(channel, prepared(i), job.late(packs.texel(c, i)), i, packs.texel(c, i));
    }
  });
}

template <class Job>
void store_runs(const ChannelPacks& packs, const Job& job) {
  for_each_channel(packs, [&](int c) {
    const auto channel = job.known_channel(c, true);
    const ChannelRun run(packs, c, channel, job.first);
    job.store_run(run, job.prepare_run(run));
  });
}

#ifdef __CUDACC__
inline constexpr int kSharedTexels = 12 * kBlockThreads;
inline constexpr int kMostSharedTexels = 13 * kBlockThreads;  // of which four fit in a multiprocessor of 228 KiB
inline constexpr int kLoadsAtOnce = 3;

// No sum has these bits: the GPU's only NaN is positive.
inline constexpr unsigned long long kUnpublished = ~0ULL;

struct Chunks {
  Divisor per_channel;
  int packs;                      // in each
  unsigned long long* published;  // null if a channel is one chunk

  /// 1 if there is room for two chunks. A block then stores each a wave late, and so seldom has to wait.
  int lag;
  int second_buffer = 0;
};

struct Unpublish {
  unsigned long long* published;

  NVMATRIX_HD void operator()(Index /*row*/, Index item) const { published[item] = kUnpublished; }
};

// The compiler is kept from working out the address again for each pack, which takes a slow instruction.
__device__ inline Texel* shared_texels() {
  extern __shared__ Texel texels[];
  auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(texels));
  asm volatile("mov.u32 %0, %0;" : "+r"(address));
  return static_cast<Texel*>(__cvta_shared_to_generic(address));
}

// A thread reads back only what it has fetched itself, so it needs no barrier.
__device__ inline void fetch(Texel* target, const Texel* source) {
#if __CUDA_ARCH__ >= 800
  sm80::ptx::copy_async(static_cast<std::uint32_t>(__cvta_generic_to_shared(target)), source, sizeof(Texel));
#else
  *target = *source;
#endif
}

__device__ inline void wait_for_fetches() {
#if __CUDA_ARCH__ >= 800
  sm80::ptx::commit_copies();
  sm80::ptx::wait_for_copies<0>();
#endif
}

__device__ inline Sums<float> collect(const Chunks& chunks, int channel) {
  const volatile unsigned long long* const published = chunks.published + channel * chunks.per_channel.value();
  Sums<float> sums{};
  for (int other = threadIdx.x; other < chunks.per_channel.value(); other += kBlockThreads) {
    unsigned long long bits = published[other];
    while (bits == kUnpublished) bits = published[other];
    sums = sums + nvmatrix::bit_cast<Sums<float>>(bits);
  }
  return BlockTeam{}.reduce(sums, Plus{});
}

// Calls visit(i, read(i)) for the thread's packs, with several reads under way.
template <class Read, class Visit>
__device__ __forceinline__ void for_each_pack(int count, const Read& read, const Visit& visit) {
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kLoadsAtOnce * kBlockThreads) {
    decltype(read(0)) values[kLoadsAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      if (first + i * kBlockThreads < count) values[i] = read(first + i * kBlockThreads);
    }
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      if (first + i * kBlockThreads < count) visit(first + i * kBlockThreads, values[i]);
    }
  }
}

// A block takes the same chunk of one channel in each wave. Without kKept, chunks are too large for shared memory,
// and are loaded again.
template <class Job, bool kKept>
__global__ void __launch_bounds__(kBlockThreads, 4)
    kernel(const ChannelPacks packs, const Chunks chunks, const Job job) {
  Texel* const buffers = shared_texels();
  const auto [first_channel, chunk] = chunks.per_channel.divide(blockIdx.x);
  const int wave_channels = chunks.per_channel.divide(gridDim.x).quotient;
  const int waves = ceil_div(packs.channels - first_channel, wave_channels);
  const int begin = chunk * chunks.packs;
  const int count = min(chunks.packs, packs.count - begin);
  const int second = chunks.packs;
  const auto buffer_of = [&](int wave) { return buffers + (wave & chunks.lag) * chunks.second_buffer; };
  const auto held_at = [&](const Texel* buffer, Index first, int i) {
    return kKept ? Held{buffer[i], Job::kHeld == 2 ? buffer[second + i] : Texel{}} : load_held(job, first + i);
  };
  await_earlier_kernels();
  Sums<float> sums{};
  for (int wave = 0; wave < waves + chunks.lag; ++wave) {
    if (wave < waves) {
      const int c = first_channel + wave * wave_channels;
      const Index first = packs.texel(c, begin);
      Texel* const buffer = buffer_of(wave);
      for (int i = threadIdx.x; kKept && i < count; i += kBlockThreads) {
        fetch(buffer + i, job.first + first + i);
        if (Job::kHeld == 2) fetch(buffer + second + i, job.second + first + i);
      }
      const auto channel = job.channel(c);
      sums = {};
      for_each_pack(
          count, [&](int i) { return job.early(first + i); },
          [&](int i, auto early) {
            wait_for_fetches();
            Held held = held_at(buffer, first, i);
            if (job.prepare(channel, held, early) && kKept) buffer[second + i] = held.second;
            job.add(channel, held, begin + i, sums);
          });
      sums = BlockTeam{}.reduce(sums, Plus{});
      if (volatile unsigned long long* const published = chunks.published; threadIdx.x == 0 && published != nullptr) {
        published[c * chunks.per_channel.value() + chunk] = nvmatrix::bit_cast<unsigned long long>(sums);
      }
    }
    if (wave < chunks.lag) continue;
    const int c = first_channel + (wave - chunks.lag) * wave_channels;
    const Index first = packs.texel(c, begin);
    auto channel = job.channel(c);
    job.finish(c, chunks.published != nullptr ? collect(chunks, c) : sums, channel, chunk == 0 && threadIdx.x == 0);
    for_each_pack(
        job.stores() ? count : 0, [&](int i) { return job.late(first + i); },
        [&](int i, auto late) {
          Held held = held_at(buffer_of(wave - chunks.lag), first, i);
          if (!kKept) job.prepare(channel, held, job.early(first + i));
          job.store(channel, held, late, begin + i, first + i);
        });
  }
}

template <class Job>
void run_on_gpu(Context& context, const ChannelPacks& packs, const Job& job) {
  // Earlier GPUs have too little shared memory for a chunk, and the first of them cannot have blocks wait.
  constexpr int kFirstWithChunks = 70;
  if (prepare(context, kernel<Job, false>, 0) < kFirstWithChunks) {
    return start(context, kernel<Job, false>, {static_cast<unsigned>(packs.channels), kBlockThreads}, packs,
                 Chunks{Divisor(1), packs.count, nullptr, 0}, job);
  }
  const auto blocks_with = [&](int texels) {
    return resident_blocks(context, kernel<Job, true>, kBlockThreads, texels * int{sizeof(Texel)});
  };
  // More room can save a wave. It changes the order of the sums, which in float32 stays that of 0.1.0.
  const bool takes_more =
      std::is_same_v<typename Job::Element, BFloat16> && blocks_with(kMostSharedTexels) == blocks_with(kSharedTexels);
  const int texels = takes_more ? kMostSharedTexels : kSharedTexels;
  const int most_blocks = std::min(blocks_with(texels), resident_blocks(context, kernel<Job, false>, kBlockThreads, 0));
  const int room = texels / Job::kHeld;
  const bool lags = packs.count > room && packs.count <= Index{room} / 2 * most_blocks;
  const int most_kept = lags ? room / 2 : room;
  // As many channels in a wave as can be kept, but so that the waves are equal; they then share out the blocks.
  const int waves = ceil_div(packs.channels, std::max(most_blocks / ceil_div(packs.count, most_kept), 1));
  const int wave_channels = ceil_div(packs.channels, waves);
  const int chunk_packs =
      std::max(round_up(ceil_div(packs.count, most_blocks / wave_channels), kWarpSize), kBlockThreads);
  const int per_channel = ceil_div(packs.count, chunk_packs);
  const bool kept = chunk_packs <= most_kept;
  Chunks chunks{Divisor(per_channel), chunk_packs, nullptr, lags ? 1 : 0, texels / 2};
  if (per_channel > 1) {
    const int items = checked_count(Index{packs.channels} * per_channel);
    chunks.published = static_cast<unsigned long long*>(context.scratch(items * Index{sizeof kUnpublished}));
    launch(context, 1, items, Unpublish{chunks.published});
  }
  start(context, kept ? kernel<Job, true> : kernel<Job, false>,
        {static_cast<unsigned>(wave_channels * per_channel), kBlockThreads, kept ? texels * int{sizeof(Texel)} : 0,
         per_channel > 1},
        packs, chunks, job);
}
#endif

}  // namespace two_passes

/// The second pass alone, for a job whose known_channel(c, leads) needs no sums.
template <class Job, int kPacks>  // under way in each thread
struct OnePass {
  NVMATRIX_HD void operator()(Index c, Index thread) const {
    const auto texel = [&](int i) { return packs.texel(static_cast<int>(c), static_cast<int>(thread) + i * threads); };
    const auto exists = [&](int i) { return thread + Index{i} * threads < packs.count; };
    Held held[kPacks] = {};
    decltype(job.early(0)) early[kPacks] = {};
    decltype(job.late(0)) late[kPacks] = {};
    NVMATRIX_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      if (!exists(i)) continue;
      held[i] = load_held(job, texel(i));
      early[i] = job.early(texel(i));
      late[i] = job.late(texel(i));
    }
    const auto channel = job.known_channel(static_cast<int>(c), thread == 0);
    NVMATRIX_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      if (!exists(i)) continue;
      job.prepare(channel, held[i], early[i]);
      job.store(channel, held[i], late[i], static_cast<int>(thread) + i * threads, texel(i));
    }
  }

  ChannelPacks packs;
  Job job;
  int threads;
};

template <class Job>
void run_one_pass(Context& context, const ChannelPacks& packs, const Job& job) {
  if constexpr (two_passes::kHasRuns<Job>) {
    if (!context.on_gpu()) return two_passes::store_runs(packs, job);
  }
  // A small tensor is done soonest by as many threads as it has packs, and the shortest code.
  constexpr Index kPacksThatFillAGpu = Index{1} << 19;
  if constexpr (Job::kIsShort) {
    constexpr int kPacks = 4 / Job::kHeld;
    const int threads = ceil_div(packs.count, kPacks);
    if (packs.texel(packs.channels, 0) >= kPacksThatFillAGpu)
      return launch(context, packs.channels, threads, OnePass<Job, kPacks>{packs, job, threads});
  }
  launch(context, packs.channels, packs.count, OnePass<Job, 1>{packs, job, packs.count});
}

template <class Job>
void run_two_passes([[maybe_unused]] Context& context, const ChannelPacks& packs, const Job& job) {
#ifdef __CUDACC__
  if constexpr (std::is_same_v<typename Job::Element, BFloat16>) {
    if (context.on_gpu() && in_registers::run(context, packs, job)) return;
  }
  if constexpr (!std::is_same_v<typename Job::Element, double>) {
    if (context.on_gpu()) return two_passes::run_on_gpu(context, packs, job);
  }
#endif
  if (context.on_gpu()) throw nvmatrix::DeviceError("batch normalisation in float64 runs on the CPU only");
  two_passes::run_on_cpu(packs, job);
}

}  // namespace cudaconv
