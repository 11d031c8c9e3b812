// A net that can be trained, tested and saved.
//
//   NetSpec spec = read_config(IniFile::read("layers.cfg"), IniFile::read("params.cfg"));
//   Net net(spec, {{{3, 32, 32}}, Shape::flat(1)}, {});
//   net.train(data);
//   write_checkpoint("model.safetensors", net.snapshot());
#pragma once

#include "convnet/train/runner.h"
#include "convnet/train/snapshot.h"

namespace convnet {

/// The type of activations and of the weights that kernels read. Sums and master weights are never bfloat16.
/// "auto" is bfloat16 on GPUs from capability 8.0 up and float32 elsewhere; "fp64" is for the CPU.
DType resolve_precision(std::string_view precision, Device device);

/// How a net runs. None of it is stored with the net.
struct RunOptions {
  Device device = Device::cpu();
  std::string precision = "auto";
  cudaconv::Backend backend = cudaconv::Backend::kAuto;
  nvmatrix::ReadPath read_path = nvmatrix::ReadPath::kAuto;
  Fusion fusion = Fusion::kAll;
};

struct NetOptions {
  Index batch_size = 128;
  GraphOptions graph;
  RunOptions run;
};

struct TrainOptions {
  /// Where the schedules stand at the first step, and after the last.
  double progress_begin = 0;
  double progress_end = 0;

  /// If set, the cases come in an order that follows from the seed and this number.
  std::optional<Index> shuffle_round;

  std::vector<std::int32_t> cases{};  // those to train on; empty for all
  bool drop_last = false;             // leaves out a short last minibatch, unless it is the only one
  Index epoch = 0;                    // on which alternating flips depend
};

/// One thread uses a net at a time.
class Net {
 public:
  /// With new weights. `data` has the shape of each dataIdx.
  Net(NetSpec spec, std::vector<Shape> data, const NetOptions& options);

  /// Goes on exactly where the snapshot was taken.
  Net(Snapshot snapshot, const RunOptions& options);

  const Graph& graph() const { return *graph_; }
  Index batch_size() const { return batch_size_; }
  Device device() const { return runner_->context().device(); }
  DType storage() const { return runner_->memory().storage; }
  cudaconv::Backend backend() const { return options_.backend; }
  Index step() const { return runner_->step(); }
  Index arena_bytes() const { return runner_->plans().arena_bytes(); }
  nvmatrix::Counters counters() const { return runner_->plans().counters(); }

  RunRecord& record() { return record_; }
  const RunRecord& record() const { return record_; }

  /// It applies to data whose input 0 has the stored images' size. Data of the net's own size is taken as it is.
  const std::optional<Preprocessing>& preprocessing() const { return runner_->feeder().preprocessing(); }
  void set_preprocessing(std::optional<Preprocessing> preprocessing) {
    runner_->feeder().set_preprocessing(std::move(preprocessing));
  }

  /// Throws DataError unless the net can be trained and tested on this data.
  void check(const Dataset& data) const {
    runner_->feeder().check(data, std::vector<bool>(graph_->nodes().size(), true));
  }

  /// Starts a new run: new weights, no optimiser state and no history. Plans, data on the GPU, preprocessing and
  /// random connections stay.
  void reset(std::uint64_t seed, const InitFunction& init_function = {});

  /// Once through the data, in minibatches; the last may be short. The costs come from the changing weights.
  CostReport train(const Dataset& data, const TrainOptions& options = {}, const Poll& poll = {});

  /// With `multiview`, each cost.logreg takes the mean of the probabilities over the preprocessing's views.
  CostReport evaluate(const Dataset& data, bool multiview = false, const Poll& poll = {});

  /// A node's outputs in test mode, one row a case, on the CPU. See Graph::result_of() and Graph::prediction().
  NVMatrix features(const Dataset& data, int node, bool multiview = false, const Poll& poll = {});

  /// The sum over the cases of each cost's first number times its coeff, and that sum's gradient. Layers act as in
  /// training, with the same random numbers on each call, and nothing is updated.
  double objective(const Dataset& data);
  StateDict gradients(const Dataset& data);

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state, bool strict = true);
  Snapshot snapshot() const;

  /// The time of each operation of a training step by itself, on a copy of the net.
  std::vector<OpTime> profile(const Dataset& data) const;

  /// The mean absolute value of a parameter, and of its last increment.
  std::pair<double, double> magnitudes(int parameter) const;

 private:
  void start(const RunOptions& options, std::uint64_t seed, Index step);
  void whiten(const Dataset& data, const std::vector<std::int32_t>& order);
  Sweep sweep(Mode mode, const Dataset& data, bool multiview, const Poll& poll) const;

  std::unique_ptr<Graph> graph_;
  Index batch_size_;
  RunOptions options_;  // with the back end resolved
  std::unique_ptr<Runner> runner_;
  RunRecord record_;
};

}  // namespace convnet
