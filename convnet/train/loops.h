// Two short ways to run a Trainer: epochs over one data set, and cuda-convnet's cycle over numbered batches.
// Both add to the net's record, and throw DivergenceError once a cost is NaN or infinite. If one is stopped within an
// epoch or a batch, the next call goes on at that very step.
#pragma once

#include "convnet/net.h"
#include "convnet/train/checkpoint_folder.h"

namespace convnet {

class TrainObserver {
 public:
  virtual ~TrainObserver() = default;

  virtual void on_start(Position /*position*/, double /*progress*/, Index /*cases*/) {}

  /// A few times a second, in tests too. It may throw to stop.
  virtual void on_poll(Index /*cases_done*/, bool /*testing*/) {}

  virtual void on_trained(const CostReport& /*costs*/) {}
  virtual void on_tested(const CostReport& /*costs*/) {}
  virtual void on_saved(const std::filesystem::path& /*file*/) {}
  virtual void on_end() {}
};

struct FitOptions {
  int epochs = 1;  // beyond those already finished
  bool shuffle = true;
  double progress_begin = 0;  // the stretch of the schedules that these epochs cover
  double progress_end = 1;
  bool drop_last = false;
  std::vector<std::int32_t> cases{};  // those to train on; empty for all
};

/// `validation` may be null.
void fit(Net& net, const Dataset& data, const Dataset* validation, const FitOptions& options, TrainObserver& observer);

class BatchProvider {
 public:
  virtual ~BatchProvider() = default;
  virtual std::shared_ptr<const Dataset> load(Position position, bool test) = 0;
};

struct BatchRun {
  std::vector<int> train_batches;
  std::vector<int> test_batches;
  int epochs = 1;        // the last epoch's number, and the length of the schedules
  int test_freq = 1;     // training batches from one test and save to the next
  bool test_one = true;  // each test takes the next test batch, and not all of them
  bool multiview = false;
  bool shuffle = false;  // the cases within each batch
  bool drop_last = false;
};

/// Goes on after the position in the net's record, batch by batch in order. In the old dialects the schedules move on
/// once a batch, and in ours at every step. The last batch is always followed by a test of every test batch and a save.
/// If the observer or the provider throws, the run is saved as it stands before the exception goes on.
void train_batches(Net& net, BatchProvider& provider, const BatchRun& run, CheckpointFolder& folder,
                   TrainObserver& observer);

/// The number of batches that train_batches() takes as done.
Index batches_done(const BatchRun& run, Position position);

}  // namespace convnet
