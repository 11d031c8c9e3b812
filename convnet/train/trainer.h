// The training loop.
//
//   ArraySource source(training, validation);
//   CheckpointFolder folder("run");
//   Checkpointer checkpointer(folder);
//   Trainer(net, source, {.last_epoch = 10}, {&checkpointer}).run();
#pragma once

#include "convnet/data/data_source.h"
#include "convnet/net.h"
#include "convnet/train/callback.h"

namespace convnet {

struct TrainerOptions {
  Index last_epoch = 1;

  /// The schedules go from `progress_begin`, after this many epochs, to `progress_end` after the last.
  Index epochs_before = 0;
  double progress_begin = 0;
  double progress_end = 1;

  bool shuffle = true;                // the cases within each batch
  bool drop_last = false;             // leaves out each batch's last minibatch if it is short
  std::vector<std::int32_t> cases{};  // of each batch, to train on; empty for all

  int test_freq = 1;      // training batches from one test and save point to the next
  bool test_one = false;  // each test but the last takes the next test batch, and not all of them
  bool multiview = false;
};

class Trainer {
 public:
  /// The net, the source and the callbacks must outlive it. Callbacks hear of each event in their order.
  Trainer(Net& net, DataSource& source, TrainerOptions options, std::vector<Callback*> callbacks = {});

  /// Goes on from the position in the net's record, at the very step where the run was broken off, and adds to that
  /// record. The last batch is always followed by a test and a save point. Throws DivergenceError once a cost is NaN
  /// or infinite.
  void run();

  /// For a callback, on any one rank: run() returns once the current batch has ended, after a save point.
  void stop() { is_stopping_ = true; }

  Net& net() const { return net_; }

 private:
  template <class... Parameters, class... Arguments>
  void tell(void (Callback::*event)(Trainer&, Parameters...), const Arguments&... arguments);
  template <class... Parameters, class... Arguments>
  void tell_together(void (Callback::*event)(Trainer&, Parameters...), const Arguments&... arguments);

  Index per_epoch() const { return std::ssize(source_.train_batches()); }
  Index total() const { return options_.last_epoch * per_epoch(); }
  bool is_due_after(Index done) const { return done % options_.test_freq == 0 || done == total(); }
  Position position_after(Index done) const;
  std::vector<int> tests_after(Index done) const;
  TrainOptions options_after(Index done) const;
  Index cases_of(const Dataset& data) const;

  void require_same_on_all_ranks() const;
  void run_batches(Index first);
  std::shared_ptr<const Dataset> load(Position position, bool test, bool may_end = false);
  std::shared_ptr<const Dataset> next_minibatch(Position position, bool test);
  void reserve(const Dataset& data, int epoch);
  CostReport train(std::shared_ptr<const Dataset> data, Position position, const TrainOptions& options);
  CostReport sweep(const Dataset& data, Position position, TrainOptions options);
  CostReport step_through(std::shared_ptr<const Dataset> minibatch, Position position, const TrainOptions& options,
                          Index count);
  std::optional<CostReport> test(const std::vector<int>& batches, int epoch);
  void record(Position position, const CostReport& trained, const std::optional<CostReport>& tested);
  void end_batch(Index done);
  std::vector<std::filesystem::path> save_point();

  Net& net_;
  DataSource& source_;
  TrainerOptions options_;
  std::vector<Callback*> callbacks_;
  bool is_stopping_ = false;
  bool is_within_minibatches_ = false;  // the weights are ahead of the record
};

/// What a record holds of one epoch.
EpochReport report_of(const RunRecord& record, int epoch);

}  // namespace convnet
