#include "nvmatrix/timing.h"

#include <algorithm>
#include <chrono>

#include "nvmatrix/gpu.h"

namespace nvmatrix {
namespace {

constexpr int kRunsPerGraph = 10;

// Long enough for the one wait at its end not to count.
constexpr double kSampleSeconds = 4e-3;

}  // namespace

Timer::Timer(Context& context, std::function<void()> work) : context_(context), work_(std::move(work)) {
  if (context.on_gpu()) {
    graph_ = gpu::capture_graph(context, [&] {
      for (int run = 0; run < kRunsPerGraph; ++run) work_();
    });
  }
  seconds_for(1);  // the first launch also uploads the graph
  rounds_ = static_cast<int>(std::clamp(kSampleSeconds / seconds_for(1), 1.0, 1000.0));
}

double Timer::seconds() { return seconds_for(rounds_) / rounds_ / (graph_ ? kRunsPerGraph : 1); }

double Timer::seconds_for(int rounds) {
  context_.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) graph_ ? gpu::launch_graph(context_, graph_) : work_();
  context_.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace nvmatrix
