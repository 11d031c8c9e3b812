// Batches from a function, which loads the next on another thread while the current one trains.
#pragma once

#include <functional>
#include <future>
#include <thread>

#include "convnet/data/data_source.h"

namespace convnet {

class ProviderSource final : public DataSource {
 public:
  /// It is called on one thread, in an order that does not depend on timing. It must not reuse the memory of a batch
  /// that is still held.
  using Provider = std::function<std::shared_ptr<const Dataset>(Position position, bool test)>;

  /// `while_waiting` is called on the caller's thread a few times a second, and may throw to stop a wait.
  ProviderSource(std::vector<int> train_batches, std::vector<int> test_batches, Provider provider,
                 std::function<void()> while_waiting = {});
  ~ProviderSource() override;

  std::shared_ptr<const Dataset> load(Position position, bool test) override;
  void prefetch(Position position, bool test) override;

  /// Drops the batches that were not begun, and waits for the one that was. If that wait is stopped, the provider is
  /// left to finish by itself.
  void close();

 private:
  class Queue;

  struct Request {
    Position position;
    bool test;
    std::future<std::shared_ptr<const Dataset>> batch;
  };

  std::vector<Request>::iterator request(Position position, bool test);

  std::function<void()> while_waiting_;
  std::vector<Request> requests_;
  std::shared_ptr<Queue> queue_;
  std::future<void> served_;
  std::thread thread_;
};

}  // namespace convnet
