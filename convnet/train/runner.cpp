#include "convnet/train/runner.h"

#include <algorithm>
#include <chrono>

#include "convnet/plan/planner.h"
#include "convnet/plan/shortage.h"
#include "convnet/train/divergence.h"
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
  const std::vector<bool> nodes =
      features ? graph_.ancestry(sweep.key.node) : std::vector<bool>(graph_.nodes().size(), true);
  feeder_.check(data, nodes);
  Index first = features ? 0 : begin(sweep, cases);
  if (first < cases) plan_for(key_at(sweep, first, cases));  // before the data takes its share of the memory
  feeder_.start(data, std::move(sweep.order), sweep.round);
  const std::unique_ptr<Feeder, void (*)(Feeder*)> finish(&feeder_, [](Feeder* feeder) { feeder->finish(); });
  while (first < cases) {
    const Feeder::Window window = feeder_.load(data, first);
    run_window(sweep, cases, first, window);
    first += window.cases;
  }
  return features ? std::vector<double>() : nvmatrix::to_vector<double>(context(), memory_.cost_sums);
}

// Sets the sums, and returns the place to start at.
Index Runner::begin(const Sweep& sweep, Index cases) {
  SweepState* const state = sweep.state;
  if (state != nullptr && state->cases == cases && std::ssize(state->sums) == memory_.cost_sums.size()) {
    nvmatrix::copy(context(), NVMatrix::wrap(state->sums.data(), 1, std::ssize(state->sums)), memory_.cost_sums);
    return state->done;
  }
  if (state != nullptr) *state = {};
  nvmatrix::fill(context(), memory_.cost_sums, 0);
  return 0;
}

PlanKey Runner::key_at(const Sweep& sweep, Index place, Index total) const {
  PlanKey key = sweep.key;
  key.cases = std::min(batch_size_, total - place);
  if (key.mode == Mode::kTrain)
    key.due =
        updates_due(graph_, step_, sweep.progress_at(place / batch_size_, nvmatrix::ceil_div(total, batch_size_)));
  return key;
}

Plan& Runner::plan_for(const PlanKey& key) {
  try {
    return plans_.get(graph_, memory_, key);
  } catch (const OutOfMemoryError&) {
    throw OutOfMemoryError(explain_shortage(graph_, memory_, plans_, {key}));
  }
}

void Runner::reserve(const std::vector<PlanKey>& keys) {
  try {
    for (const PlanKey& key : keys) plans_.get(graph_, memory_, key);
  } catch (const OutOfMemoryError&) {
    throw OutOfMemoryError(explain_shortage(graph_, memory_, plans_, keys));
  }
}

void Runner::set_clock(Index cursor) {
  const Clock clock{{seed_, step_, cursor}};
  nvmatrix::copy(context(), nvmatrix::bytes_of(&clock), memory_.clock);
}

std::vector<OpTime> Runner::time_ops(const Dataset& data) {
  feeder_.check(data, std::vector<bool>(graph_.nodes().size(), true));
  feeder_.start(data, {}, 0);
  const Feeder::Window window = feeder_.load(data, 0);
  Plan& plan = plan_for({Mode::kTrain, std::min(batch_size_, window.cases), {}, -1, updates_due(graph_, step_)});
  set_clock(window.cursor);
  plan.launch();  // the rates are still 0
  set_clock(window.cursor);
  return plan.time_ops();
}

void Runner::run_window(Sweep& sweep, Index total, Index first, Feeder::Window window) {
  const bool trains = sweep.key.mode == Mode::kTrain;
  for (Index done = 0; done < window.cases;) {
    const auto start = std::chrono::steady_clock::now();
    const Index steps = std::min(run_steps_, nvmatrix::ceil_div(window.cases - done, batch_size_));
    set_clock(window.cursor + done);
    if (trains) upload_rates(sweep, (first + done) / batch_size_, steps, nvmatrix::ceil_div(total, batch_size_));
    // Another plan may not fit in memory. The steps before it stand, so the state must then say so.
    const auto settle = [&] {
      if (!trains) return context().synchronize();
      Clock clock;
      nvmatrix::copy(context(), memory_.clock, nvmatrix::bytes_of(&clock));
      if (sweep.state == nullptr && !clock.halt) return;
      const std::vector<double> sums = nvmatrix::to_vector<double>(context(), memory_.cost_sums);
      if (sweep.state != nullptr) *sweep.state = {total, first + done, sums};
      if (clock.halt)
        diverge(clock.halt, std::min(batch_size_, window.cursor + window.cases - clock.halt.cursor), sums);
    };
    try {
      for (Index i = 0; i < steps; ++i) {
        const PlanKey key = key_at(sweep, first + done, total);
        Plan& plan = plan_for(key);
        plan.launch();
        if (trains) ++step_;
        if (sweep.take_result) sweep.take_result(first + done, plan.result());
        done += key.cases;
      }
    } catch (const OutOfMemoryError&) {
      settle();
      throw;
    }
    settle();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    const double fitting = kRunSeconds * static_cast<double>(steps) / std::max(seconds.count(), 1e-6);
    run_steps_ = std::clamp<Index>(static_cast<Index>(fitting), 1, std::min(kMaxRunSteps, 4 * run_steps_));
    if (sweep.poll) sweep.poll(first + done);
  }
}

void Runner::diverge(const Halt& halt, Index cases, const std::vector<double>& sums) {
  step_ = halt.step;
  set_clock(halt.cursor);
  for (const ParameterMemory& memory : memory_.parameters) {
    if (memory.accumulator.size() > 0) nvmatrix::fill(context(), memory.accumulator, 0);
  }
  throw DivergenceError(explain_divergence(graph_, memory_, plans_, {step_ + 1, cases, sums}));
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
