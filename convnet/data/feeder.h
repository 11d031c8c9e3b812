// Checks a data set against a net, and points the net's data layers at it.
#pragma once

#include <optional>

#include "convnet/data/dataset.h"
#include "convnet/data/preprocessing.h"
#include "convnet/plan/placement.h"

namespace convnet {

class Feeder {
 public:
  /// Cases that are on the device: the clock's cursor for the first, and how many there are.
  struct Window {
    Index cursor;
    Index cases;
  };

  /// The cases that are read of an input, in a minibatch of this many.
  using Share = std::function<std::vector<CaseRange>(int input, Index cases)>;

  /// `case_sources` is where the data layers look.
  Feeder(const Graph& graph, Context& context, const NVMatrix& case_sources, Index batch_size);

  const std::optional<Preprocessing>& preprocessing() const { return preprocessing_; }
  void set_preprocessing(std::optional<Preprocessing> preprocessing);

  /// Whether input 0 holds stored images, which are preprocessed, and not cases that are ready for the net.
  bool is_raw(const Dataset& data) const;

  /// Throws DataError unless the data suits the marked nodes.
  void check(const Dataset& data, const std::vector<bool>& nodes) const;

  /// For data that has been checked. `order` is empty, or has the case for each place.
  void start(const Dataset& data, std::vector<std::int32_t> order, Index round);

  /// Makes the cases from place `first` on available: all of them, or a whole number of minibatches.
  /// Steps that read the previous window must have finished.
  /// Streamed data is read only as far as `share` says, if that is set.
  Window load(const Dataset& data, Index first, const Share& share = {});

  /// Lets go of the data.
  void finish() { resident_ = nullptr; }

 private:
  void check_input(const Dataset& data, const Node& node) const;
  void check_labels(const Dataset& data, const Node& node, int classes) const;
  void check_image_sizes(const Dataset& data) const;
  NVMatrix stage(int index, const NVMatrix& matrix, CaseRange window, const Share& share);
  void point_at(const Dataset& data, const std::vector<NVMatrix>& matrices, const std::int32_t* order, Index first);

  const Graph& graph_;
  Context& context_;
  NVMatrix case_sources_;
  Index batch_size_;
  std::optional<Preprocessing> preprocessing_;
  NVMatrix mean_, gains_;
  Index round_ = 0;
  std::shared_ptr<const std::vector<NVMatrix>> resident_;
  std::vector<std::int32_t> order_;
  NVMatrix device_order_;
  std::vector<NVMatrix> staging_;  // bytes, kept from one data set to the next
};

}  // namespace convnet
