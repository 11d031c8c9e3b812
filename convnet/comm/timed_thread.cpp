#include "convnet/comm/timed_thread.h"

#include <future>
#include <optional>
#include <utility>

#include "convnet/comm/watchdog.h"

namespace convnet {

struct TimedThread::Mailbox {
  using Task = std::packaged_task<void()>;

  /// An empty task ends the thread.
  void put(Task next) {
    const std::scoped_lock lock(mutex);
    task = std::move(next);
    filled.notify_one();
  }

  Task take() {
    std::unique_lock lock(mutex);
    while (!task) filled.wait(lock);
    Task next = std::move(*task);
    task.reset();
    return next;
  }

  std::mutex mutex;
  std::condition_variable filled;
  std::optional<Task> task;
};

TimedThread::TimedThread(double timeout_seconds)
    : timeout_seconds_(timeout_seconds), mailbox_(std::make_shared<Mailbox>()) {
  std::thread([mailbox = mailbox_] {
    for (Mailbox::Task task = mailbox->take(); task.valid(); task = mailbox->take()) task();
  }).detach();
}

TimedThread::~TimedThread() { mailbox_->put({}); }

void TimedThread::run(const std::string& action, std::function<void()> call) {
  require_free();
  Mailbox::Task task(std::move(call));
  std::future<void> result = task.get_future();
  mailbox_->put(std::move(task));
  const StartLimit limit(timeout_seconds_, action);
  try {
    // In steps, since a limit of many years would overflow the clock.
    while (result.wait_for(std::chrono::milliseconds(250)) != std::future_status::ready) limit.require_time_left();
  } catch (const RankError& error) {
    failure_ = error.what();
    throw;
  }
  result.get();
}

void TimedThread::require_free() const {
  if (!failure_.empty()) throw RankError(failure_);
}

}  // namespace convnet
