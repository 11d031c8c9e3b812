#include "convnet/data/data_source.h"

#include <algorithm>
#include <utility>

namespace convnet {

DataSource::DataSource(std::vector<int> train_batches, std::vector<int> test_batches)
    : train_batches_(std::move(train_batches)), test_batches_(std::move(test_batches)) {}

Index batches_done(const std::vector<int>& train_batches, Position position) {
  const Index per_epoch = std::ssize(train_batches);
  if (position.epoch < 1) return 0;
  if (position.batch < 0) return position.epoch * per_epoch;
  // As in cuda-convnet, a batch outside the range counts as its first.
  const Index place = std::ranges::find(train_batches, position.batch) - train_batches.begin();
  return (position.epoch - 1) * per_epoch + (place < per_epoch ? place : 0) + 1;
}

ArraySource::ArraySource(std::shared_ptr<const Dataset> train, std::shared_ptr<const Dataset> test, int batch)
    : DataSource({batch}, test ? std::vector{batch} : std::vector<int>()),
      train_(std::move(train)),
      test_(std::move(test)) {
  if (!train_) throw DataError("there is no data to train on");
}

MinibatchSource::MinibatchSource(Next next, Index count, bool has_tests)
    : DataSource({kWholeEpoch}, std::vector<int>(has_tests ? 1 : 0, kWholeEpoch)),
      next_(std::move(next)),
      count_(count) {}

std::shared_ptr<const Dataset> MinibatchSource::load(Position /*position*/, bool test) {
  std::shared_ptr<const Dataset> minibatch = next_(test);
  if (!test && minibatch) ++given_;
  if (!test && !minibatch) count_ = std::exchange(given_, 0);
  return minibatch;
}

}  // namespace convnet
