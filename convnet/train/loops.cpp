#include "convnet/train/loops.h"

#include <algorithm>
#include <utility>

namespace convnet {
namespace {

// The record calls the position unfinished until finish(), so that a run stopped in its test is tested on resuming.
CostReport train_once(Net& net, const Dataset& data, Position position, TrainOptions options, TrainObserver& observer) {
  std::optional<RunRecord::Unfinished>& unfinished = net.record().unfinished;
  if (!unfinished || unfinished->position != position) unfinished = {position, {}};
  SweepState& state = unfinished->state;
  options.state = &state;
  const Index count = options.cases.empty() ? data.cases() : std::ssize(options.cases);
  net.world().together([&] { observer.on_start(position, options.progress_begin, count); });
  try {
    CostReport costs = net.train(data, options, [&](Index cases) { observer.on_poll(cases, false); });
    net.world().together([&] { observer.on_trained(costs); });
    return costs;
  } catch (const DivergenceError& error) {
    const SweepState last = std::exchange(unfinished, {})->state;
    if (last.done > 0) observer.on_trained(collect_costs(net.graph(), last.sums, last.done));
    throw DivergenceError("epoch ", position.epoch, position.batch >= 0 ? concat(", batch ", position.batch) : "", ": ",
                          error.what());
  }
}

Poll test_poll(TrainObserver& observer) {
  return [&observer](Index cases) { observer.on_poll(cases, true); };
}

void finish(Net& net, Position position, const CostReport& trained, const std::optional<CostReport>& tested,
            TrainObserver& observer) {
  RunRecord& record = net.record();
  record.position = position;
  record.unfinished.reset();
  record.train_history.push_back({position, trained});
  if (!tested) return;
  record.test_history.push_back({position, *tested});
  net.share_magnitudes();
  net.world().together([&] { observer.on_tested(*tested); });
}

class BatchLoop {
 public:
  BatchLoop(Net& net, BatchProvider& provider, const BatchRun& run, CheckpointFolder& folder, TrainObserver& observer)
      : net_(net), provider_(provider), run_(run), folder_(folder), observer_(observer), saved_(stand()) {}

  void run() {
    const Index first = batches_done(run_, net_.record().position);
    for (Index done = first; done < total(); ++done) {
      const Index per_epoch = std::ssize(run_.train_batches);
      const Position position{static_cast<int>(done / per_epoch) + 1, run_.train_batches[done % per_epoch]};
      std::shared_ptr<const Dataset> data = load(position, false);
      if (done == first) reserve(*data, position);
      const CostReport trained = train_once(net_, *data, position, options_at(done, position), observer_);
      data = nullptr;
      const bool is_due = (done + 1) % run_.test_freq == 0 || done + 1 == total();
      finish(net_, position, trained, is_due ? std::optional(test(done + 1, position)) : std::nullopt, observer_);
      const std::filesystem::path file = is_due ? save() : "";
      net_.world().together([&] {
        if (is_due) observer_.on_saved(file);
        observer_.on_end();
      });
    }
  }

  void save_unless_saved() {
    if (stand() != saved_ && net_.world().has_stopped_together()) save();
  }

 private:
  using Stand = std::pair<Index, Position>;

  Stand stand() const { return {net_.step(), net_.record().position}; }
  Index total() const { return run_.epochs * std::ssize(run_.train_batches); }

  std::shared_ptr<const Dataset> load(Position position, bool test) {
    std::shared_ptr<const Dataset> data;
    net_.world().together([&] { data = provider_.load(position, test); });
    return data;
  }

  // Only after a training batch that is short of a minibatch can a test batch need a larger one.
  void reserve(const Dataset& data, Position position) {
    const bool is_short = data.cases() < net_.batch_size();
    const Index test_cases =
        is_short ? load({position.epoch, run_.test_batches.front()}, true)->cases() : net_.batch_size();
    net_.reserve(data.cases(), test_cases, run_.multiview);
  }

  TrainOptions options_at(Index done, Position position) const {
    const auto progress = [&](Index batches) { return static_cast<double>(batches) / static_cast<double>(total()); };
    const bool moves_each_step = net_.graph().spec().dialect == Dialect::kV3;
    const std::optional<Index> round = run_.shuffle ? std::optional(done + 1) : std::nullopt;
    return {progress(done), progress(moves_each_step ? done + 1 : done), round, {}, run_.drop_last, position.epoch};
  }

  CostReport test(Index done, Position position) {
    std::vector<int> batches = run_.test_batches;
    if (run_.test_one && done < total()) batches = {batches[(done / run_.test_freq - 1) % batches.size()]};
    CostReport costs;
    for (const int batch : batches)
      costs += net_.evaluate(*load({position.epoch, batch}, true), run_.multiview, test_poll(observer_));
    return costs;
  }

  std::filesystem::path save() {
    saved_ = stand();  // a save that has failed is not tried again
    return folder_.save(net_);
  }

  Net& net_;
  BatchProvider& provider_;
  const BatchRun& run_;
  CheckpointFolder& folder_;
  TrainObserver& observer_;
  Stand saved_;
};

}  // namespace

void fit(Net& net, const Dataset& data, const Dataset* validation, const FitOptions& options, TrainObserver& observer) {
  if (options.epochs < 0) throw ConfigError("the number of epochs cannot be ", options.epochs);
  net.world().require_same(
      {{"number of epochs", concat(options.epochs)}, {"validation", concat(validation != nullptr)}});
  if (options.epochs == 0) return;
  net.check(data);
  if (validation != nullptr) net.check(*validation);
  net.reserve(options.cases.empty() ? data.cases() : std::ssize(options.cases),
              validation != nullptr ? validation->cases() : 0);
  const auto progress_at = [&](int epoch) {
    return options.progress_begin + (options.progress_end - options.progress_begin) * epoch / options.epochs;
  };
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    const Position position{net.record().position.epoch + 1};
    const std::optional<Index> round = options.shuffle ? std::optional<Index>(position.epoch) : std::nullopt;
    const CostReport trained = train_once(
        net, data, position,
        {progress_at(epoch), progress_at(epoch + 1), round, options.cases, options.drop_last, position.epoch},
        observer);
    std::optional<CostReport> tested;
    if (validation != nullptr) tested = net.evaluate(*validation, false, test_poll(observer));
    finish(net, position, trained, tested, observer);
    net.world().together([&] { observer.on_end(); });
  }
  net.require_finite();  // no cost has seen the last update
}

Index batches_done(const BatchRun& run, Position position) {
  const Index per_epoch = std::ssize(run.train_batches);
  if (position.epoch < 1) return 0;
  if (position.batch < 0) return position.epoch * per_epoch;
  // As in cuda-convnet, a batch outside the range counts as its first.
  const Index place = std::ranges::find(run.train_batches, position.batch) - run.train_batches.begin();
  return (position.epoch - 1) * per_epoch + (place < per_epoch ? place : 0) + 1;
}

void train_batches(Net& net, BatchProvider& provider, const BatchRun& run, CheckpointFolder& folder,
                   TrainObserver& observer) {
  if (run.train_batches.empty() || run.test_batches.empty() || run.test_freq < 1) {
    throw ConfigError("a run needs training batches, test batches and a test frequency of at least 1");
  }
  std::string batches;
  for (const std::vector<int>* range : {&run.train_batches, &run.test_batches}) {
    for (const int batch : *range) batches += concat(batch, ' ');
    batches += '/';
  }
  net.world().require_same({{"number of epochs", concat(run.epochs)},
                            {"ranges of batches", batches},
                            {"tests", concat(run.test_freq, ' ', run.test_one, ' ', run.multiview)}});
  net.world().together([&] { folder.require_room_for(net); });
  BatchLoop loop(net, provider, run, folder, observer);
  try {
    loop.run();
  } catch (const DivergenceError&) {
    throw;  // the last checkpoint is a better place to go on from than the brink
  } catch (const OutOfMemoryError&) {
    loop.save_unless_saved();
    throw;
  } catch (const DeviceError&) {
    throw;  // what the device holds cannot be trusted
  } catch (...) {
    loop.save_unless_saved();
    throw;
  }
}

}  // namespace convnet
