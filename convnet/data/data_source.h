// Where a Trainer's data comes from. An epoch is a list of numbered batches, each a Dataset. A source is asked for a
// batch by its position, which is in the checkpoint, so it has no state of its own to save.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "convnet/data/dataset.h"

namespace convnet {

/// The number of a batch that is all of its epoch.
inline constexpr int kWholeEpoch = -1;

struct Position {
  int epoch = 0;            // from 1; 0 before any training
  int batch = kWholeEpoch;  // the number of a data batch

  bool operator==(const Position&) const = default;
};

class DataSource {
 public:
  /// The batches' numbers, in the order that they are taken. There may be no test batch.
  DataSource(std::vector<int> train_batches, std::vector<int> test_batches);
  DataSource(const DataSource&) = delete;
  DataSource& operator=(const DataSource&) = delete;
  virtual ~DataSource() = default;

  const std::vector<int>& train_batches() const { return train_batches_; }
  const std::vector<int>& test_batches() const { return test_batches_; }

  virtual std::shared_ptr<const Dataset> load(Position position, bool test) = 0;

  /// Says that this batch is wanted soon. It must not wait for it, and leaves its errors to load().
  virtual void prefetch(Position /*position*/, bool /*test*/) {}

  /// The training or the test data, if it is one data set that needs no loading. It is checked before the first step.
  virtual const Dataset* at_hand(bool /*test*/) const { return nullptr; }

  /// If set, load() gives a batch's minibatches one by one and then null. This is how many a training batch has, or 0
  /// while that is not known. Such a batch cannot be entered in its middle, so a run that fails there is not saved.
  virtual std::optional<Index> minibatch_count() const { return std::nullopt; }

 private:
  std::vector<int> train_batches_, test_batches_;
};

/// The number of training batches up to this position, in epochs of these batches.
Index batches_done(const std::vector<int>& train_batches, Position position);

/// One data set to train on, as the batch of this number, and one to test on, which may be null.
class ArraySource final : public DataSource {
 public:
  explicit ArraySource(std::shared_ptr<const Dataset> train, std::shared_ptr<const Dataset> test = nullptr,
                       int batch = kWholeEpoch);

  std::shared_ptr<const Dataset> load(Position /*position*/, bool test) override { return test ? test_ : train_; }
  const Dataset* at_hand(bool test) const override { return (test ? test_ : train_).get(); }

 private:
  std::shared_ptr<const Dataset> train_, test_;
};

/// Whole epochs whose minibatches a function hands over in an order of its own, with null at the end of each pass.
class MinibatchSource final : public DataSource {
 public:
  using Next = std::function<std::shared_ptr<const Dataset>(bool test)>;

  /// `count` is that of an epoch. With 0 the first epoch is counted.
  MinibatchSource(Next next, Index count, bool has_tests);

  std::shared_ptr<const Dataset> load(Position position, bool test) override;
  std::optional<Index> minibatch_count() const override { return count_; }

 private:
  Next next_;
  Index count_, given_ = 0;
};

}  // namespace convnet
