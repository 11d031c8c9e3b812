#include "convnet/train/loops.h"

#include "convnet/train/checkpointer.h"
#include "convnet/train/trainer.h"

namespace convnet {
namespace {

class ObserverCallback final : public Callback {
 public:
  explicit ObserverCallback(TrainObserver& observer) : observer_(observer) {}

  void on_batch_begin(Trainer&, Position position, double progress, Index cases) override {
    observer_.on_start(position, progress, cases);
  }
  void on_poll(Trainer&, Index cases_done, bool testing) override { observer_.on_poll(cases_done, testing); }
  void on_trained(Trainer&, const CostReport& costs) override { observer_.on_trained(costs); }
  void on_tested(Trainer&, const CostReport& costs) override { observer_.on_tested(costs); }
  void on_saved(Trainer&, const std::filesystem::path& file) override { observer_.on_saved(file); }
  void on_batch_end(Trainer&) override { observer_.on_end(); }

 private:
  TrainObserver& observer_;
};

// It loads nothing ahead, since a BatchProvider may fill the same memory again, and need not be safe on other threads.
class BatchSource final : public DataSource {
 public:
  BatchSource(BatchProvider& provider, const BatchRun& run)
      : DataSource(run.train_batches, run.test_batches), provider_(provider) {}

  std::shared_ptr<const Dataset> load(Position position, bool test) override { return provider_.load(position, test); }

 private:
  BatchProvider& provider_;
};

std::shared_ptr<const Dataset> borrowed(const Dataset* data) { return {std::shared_ptr<void>(), data}; }

}  // namespace

void fit(Net& net, const Dataset& data, const Dataset* validation, const FitOptions& options, TrainObserver& observer) {
  if (options.epochs < 0) throw ConfigError("the number of epochs cannot be ", options.epochs);
  ArraySource source(borrowed(&data), borrowed(validation));
  ObserverCallback callback(observer);
  const Index before = net.record().position.epoch;
  const TrainerOptions run{.last_epoch = before + options.epochs,
                           .epochs_before = before,
                           .progress_begin = options.progress_begin,
                           .progress_end = options.progress_end,
                           .shuffle = options.shuffle,
                           .drop_last = options.drop_last,
                           .cases = options.cases};
  Trainer(net, source, run, {&callback}).run();
}

Index batches_done(const BatchRun& run, Position position) { return batches_done(run.train_batches, position); }

void train_batches(Net& net, BatchProvider& provider, const BatchRun& run, CheckpointFolder& folder,
                   TrainObserver& observer) {
  if (run.train_batches.empty() || run.test_batches.empty() || run.test_freq < 1) {
    throw ConfigError("a run needs training batches, test batches and a test frequency of at least 1");
  }
  BatchSource source(provider, run);
  ObserverCallback callback(observer);
  Checkpointer checkpointer(folder);
  const TrainerOptions options{.last_epoch = run.epochs,
                               .shuffle = run.shuffle,
                               .drop_last = run.drop_last,
                               .test_freq = run.test_freq,
                               .test_one = run.test_one,
                               .multiview = run.multiview};
  Trainer(net, source, options, {&callback, &checkpointer}).run();
}

}  // namespace convnet
