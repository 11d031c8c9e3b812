#include "convnet/comm/watchdog.h"

#include <algorithm>

namespace convnet {
namespace {

constexpr std::chrono::milliseconds kTick{250};

}  // namespace

StartLimit::StartLimit(double timeout_seconds, std::string action)
    : timeout_(timeout_seconds), action_(std::move(action)) {}

void StartLimit::require_time_left() const {
  if (std::chrono::steady_clock::now() - start_ < timeout_ + kRollCall) return;
  throw RankError("not all ranks have answered for ", timeout_.count(), " s (CONVNET_TIMEOUT) while ", action_,
                  ": one has not started, hangs, or cannot be reached");
}

Watchdog::Watchdog(int size, double timeout_seconds, RendezvousStore store, std::function<void()> give_up)
    : size_(size), timeout_(timeout_seconds), store_(std::move(store)), give_up_(std::move(give_up)), thread_([this] {
        watch();
      }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    ends_ = true;
  }
  ending_.notify_one();
  thread_.join();
}

void Watchdog::begin_wait() {
  const std::scoped_lock lock(mutex_);
  if (waits_++ == 0) since_ = Clock::now();
}

void Watchdog::end_wait() {
  const std::scoped_lock lock(mutex_);
  --waits_;
  since_ = Clock::now();
}

std::string Watchdog::verdict() {
  const std::scoped_lock lock(mutex_);
  return verdict_;
}

void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  while (!ending_.wait_for(lock, kTick, [&] { return ends_; })) {
    const auto waited = Clock::now() - since_;
    if (waits_ == 0 || waited < kTick) continue;
    lock.unlock();
    std::string verdict;
    try {
      if (waited > timeout_ || !store_.announced().empty()) verdict = call_the_roll();
    } catch (const std::exception& error) {
      verdict = concat("the launcher cannot be reached: ", error.what());
    }
    lock.lock();
    if (verdict.empty()) continue;
    verdict_ = verdict;
    lock.unlock();
    return give_up_();
  }
}

std::string Watchdog::call_the_roll() const {
  store_.announce();
  Ranks waiting;
  for (const auto end = Clock::now() + kRollCall; Clock::now() < end; std::this_thread::sleep_for(kTick / 5))
    waiting = store_.announced();
  std::string silent;
  int count = 0;
  for (int rank = 0; rank < size_; ++rank) {
    if (std::ranges::count(waiting, rank) == 0) silent += concat(count++ == 0 ? "" : ", ", rank);
  }
  const std::string limit = concat(" for ", timeout_.count(), " s (CONVNET_TIMEOUT)");
  if (count == 0) {
    return concat("all ranks have waited for each other", limit,
                  ": a GPU or a link has failed, or they are not making the same calls");
  }
  return concat(count == 1 ? "rank " : "ranks ", silent, count == 1 ? " has" : " have", " not answered", limit,
                ": dead, hung, or not making the same calls as the others");
}

}  // namespace convnet
