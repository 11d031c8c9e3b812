#include "convnet/train/runner.h"

#include <algorithm>
#include <chrono>

#include "convnet/plan/planner.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"

namespace convnet {
namespace {

// Long enough to hide the wait between two runs, and short enough to answer Ctrl-C. No result depends on it.
constexpr double kRunSeconds = 0.1;

}  // namespace

Runner::Runner(const Graph& graph, DType storage, const PlanOptions& options, std::uint64_t seed, Index step)
    : graph_(graph),
      batch_size_(options.batch_size),
      seed_(seed),
      step_(step),
      plans_(options),
      memory_(graph, storage, plans_.context()),
      feeder_(graph, plans_.context(), memory_.case_sources, options.batch_size) {}

std::vector<double> Runner::run(const Dataset& data, Sweep sweep) {
  const bool features = sweep.key.mode == Mode::kFeatures;
  const Index cases = sweep.order.empty() ? data.cases() : std::ssize(sweep.order);
  feeder_.start(data, features ? graph_.ancestry(sweep.key.node) : std::vector<bool>(graph_.nodes().size(), true),
                std::move(sweep.order), sweep.round);
  if (!features) nvmatrix::fill(context(), memory_.cost_sums, 0);
  for (Index first = 0; first < cases;) {
    const Feeder::Window window = feeder_.load(data, first);
    run_window(sweep, cases, first, window);
    first += window.cases;
  }
  feeder_.finish();
  return features ? std::vector<double>() : nvmatrix::to_vector<double>(context(), memory_.cost_sums);
}

std::vector<OpTime> Runner::time_ops(const Dataset& data) {
  feeder_.start(data, std::vector<bool>(graph_.nodes().size(), true), {}, 0);
  const Feeder::Window window = feeder_.load(data, 0);
  Plan& plan = plans_.get(graph_, memory_,
                          {Mode::kTrain, std::min(batch_size_, window.cases), {}, -1, updates_due(graph_, step_)});
  const auto rewind = [&] {
    const Clock clock{{seed_, step_, window.cursor}};
    nvmatrix::copy(context(), nvmatrix::bytes_of(&clock), memory_.clock);
  };
  rewind();
  plan.launch();  // the rates are still 0
  rewind();
  return plan.time_ops();
}

void Runner::run_window(Sweep& sweep, Index total, Index first, Feeder::Window window) {
  const bool trains = sweep.key.mode == Mode::kTrain;
  for (Index done = 0; done < window.cases;) {
    const auto start = std::chrono::steady_clock::now();
    const Index steps = std::min(run_steps_, nvmatrix::ceil_div(window.cases - done, batch_size_));
    const Clock clock{{seed_, step_, window.cursor + done}};
    nvmatrix::copy(context(), nvmatrix::bytes_of(&clock), memory_.clock);
    if (trains) upload_rates(sweep, (first + done) / batch_size_, steps, nvmatrix::ceil_div(total, batch_size_));
    for (Index i = 0; i < steps; ++i) {
      sweep.key.cases = std::min(batch_size_, window.cases - done);
      const double progress = sweep.progress_at((first + done) / batch_size_, nvmatrix::ceil_div(total, batch_size_));
      if (trains) sweep.key.due = updates_due(graph_, step_, progress);
      Plan& plan = plans_.get(graph_, memory_, sweep.key);
      plan.launch();
      if (trains) ++step_;
      if (sweep.take_result) sweep.take_result(first + done, plan.result());
      done += sweep.key.cases;
    }
    context().synchronize();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    const double fitting = kRunSeconds * static_cast<double>(steps) / std::max(seconds.count(), 1e-6);
    run_steps_ = std::clamp<Index>(static_cast<Index>(fitting), 1, std::min(kMaxRunSteps, 4 * run_steps_));
    if (sweep.poll) sweep.poll(first + done);
  }
}

void Runner::upload_rates(const Sweep& sweep, Index first_step, Index steps, Index total_steps) {
  std::vector<double> rates;
  for (Index step = first_step; step < first_step + steps; ++step) {
    const double progress = sweep.progress_at(step, total_steps);
    for (const Node& node : graph_.nodes()) {
      for (const ParameterSpec& parameter : node.info().parameters) rates.push_back(parameter.rate.at(progress));
    }
  }
  nvmatrix::copy(context(), NVMatrix::wrap(rates.data(), steps, memory_.rates.cols()),
                 memory_.rates.slice_rows(0, steps));
}

}  // namespace convnet
