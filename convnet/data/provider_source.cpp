#include "convnet/data/provider_source.h"

#include <algorithm>
#include <condition_variable>
#include <deque>

namespace convnet {
namespace {

template <class Result>
void wait_for(const std::future<Result>& future, const std::function<void()>& while_waiting) {
  constexpr std::chrono::milliseconds kPollPeriod(100);
  while (future.wait_for(kPollPeriod) != std::future_status::ready) {
    if (while_waiting) while_waiting();
  }
}

}  // namespace

// All that the thread uses, so that it can outlive its source.
class ProviderSource::Queue {
 public:
  explicit Queue(Provider provider) : provider_(std::move(provider)) {}

  std::future<std::shared_ptr<const Dataset>> push(Position position, bool test) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) throw DataError("the data source has been closed");
    changed_.notify_one();
    return tasks_.emplace_back([this, position, test] { return provider_(position, test); }).get_future();
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_one();
  }

  void serve() {
    while (true) {
      Task task = pop();
      if (!task.valid()) return;
      task();
    }
  }

 private:
  using Task = std::packaged_task<std::shared_ptr<const Dataset>()>;

  Task pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !tasks_.empty(); });
    if (is_closed_) return {};
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  Provider provider_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool is_closed_ = false;
};

ProviderSource::ProviderSource(std::vector<int> train_batches, std::vector<int> test_batches, Provider provider,
                               std::function<void()> while_waiting)
    : DataSource(std::move(train_batches), std::move(test_batches)),
      while_waiting_(std::move(while_waiting)),
      queue_(std::make_shared<Queue>(std::move(provider))) {
  std::packaged_task<void()> serve([queue = queue_] { queue->serve(); });
  served_ = serve.get_future();
  thread_ = std::thread(std::move(serve));
}

ProviderSource::~ProviderSource() {
  queue_->close();
  if (thread_.joinable()) thread_.join();
}

void ProviderSource::close() {
  queue_->close();
  requests_.clear();
  if (!thread_.joinable()) return;
  try {
    wait_for(served_, while_waiting_);
  } catch (...) {
    thread_.detach();
    throw;
  }
  thread_.join();
}

std::vector<ProviderSource::Request>::iterator ProviderSource::request(Position position, bool test) {
  const auto made = std::ranges::find_if(
      requests_, [&](const Request& request) { return request.position == position && request.test == test; });
  return made != requests_.end() ? made : requests_.insert(made, {position, test, queue_->push(position, test)});
}

void ProviderSource::prefetch(Position position, bool test) { request(position, test); }

std::shared_ptr<const Dataset> ProviderSource::load(Position position, bool test) {
  const auto made = request(position, test);
  wait_for(made->batch, while_waiting_);
  auto batch = std::move(made->batch);
  requests_.erase(made);
  return batch.get();
}

}  // namespace convnet
