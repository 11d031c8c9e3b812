#include "convnet/train/loops.h"

#include <algorithm>

namespace convnet {
namespace {

void train_once(Net& net, const Dataset& data, Position position, const TrainOptions& options,
                TrainObserver& observer) {
  observer.on_start(position, options.progress_begin, options.cases.empty() ? data.cases() : std::ssize(options.cases));
  const CostReport costs = net.train(data, options, [&](Index cases) { observer.on_poll(cases, false); });
  net.record().position = position;
  net.record().train_history.push_back({position, costs});
  observer.on_trained(costs);
  if (const CostReport::Entry* cost = costs.diverged()) {
    throw DivergenceError("the cost '", cost->name, "' became ", cost->numbers.front(), " in epoch ", position.epoch,
                          position.batch >= 0 ? concat(", batch ", position.batch) : "",
                          "; lower the learning rates, or look for NaN in the data");
  }
}

Poll test_poll(TrainObserver& observer) {
  return [&observer](Index cases) { observer.on_poll(cases, true); };
}

void record_test(Net& net, const CostReport& costs, TrainObserver& observer) {
  net.record().test_history.push_back({net.record().position, costs});
  observer.on_tested(costs);
}

}  // namespace

void fit(Net& net, const Dataset& data, const Dataset* validation, const FitOptions& options, TrainObserver& observer) {
  if (options.epochs < 0) throw ConfigError("the number of epochs cannot be ", options.epochs);
  if (validation != nullptr) net.check(*validation);
  const auto progress_at = [&](int epoch) {
    return options.progress_begin + (options.progress_end - options.progress_begin) * epoch / options.epochs;
  };
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    const Position position{net.record().position.epoch + 1};
    const std::optional<Index> round = options.shuffle ? std::optional<Index>(position.epoch) : std::nullopt;
    train_once(net, data, position,
               {progress_at(epoch), progress_at(epoch + 1), round, options.cases, options.drop_last, position.epoch},
               observer);
    if (validation != nullptr) record_test(net, net.evaluate(*validation, false, test_poll(observer)), observer);
    observer.on_end();
  }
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
  const Index per_epoch = std::ssize(run.train_batches);
  const Index total = run.epochs * per_epoch;
  for (Index done = batches_done(run, net.record().position); done < total;) {
    const Position position{static_cast<int>(done / per_epoch) + 1, run.train_batches[done % per_epoch]};
    const auto progress = [&](Index batches) { return static_cast<double>(batches) / static_cast<double>(total); };
    const bool moves_each_step = net.graph().spec().dialect == Dialect::kV3;
    const std::optional<Index> round = run.shuffle ? std::optional(done + 1) : std::nullopt;
    train_once(net, *provider.load(position, false), position,
               {progress(done), progress(moves_each_step ? done + 1 : done), round, {}, run.drop_last, position.epoch},
               observer);
    ++done;
    if (done % run.test_freq == 0 || done == total) {
      std::vector<int> batches = run.test_batches;
      if (run.test_one && done < total) batches = {batches[(done / run.test_freq - 1) % batches.size()]};
      CostReport costs;
      try {
        for (const int batch : batches)
          costs += net.evaluate(*provider.load({position.epoch, batch}, true), run.multiview, test_poll(observer));
      } catch (...) {
        folder.save(net.snapshot());  // a bad test batch must not cost the training so far
        throw;
      }
      record_test(net, costs, observer);
      observer.on_saved(folder.save(net.snapshot()));
    }
    observer.on_end();
  }
}

}  // namespace convnet
