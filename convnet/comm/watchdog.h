// Notices that a rank has waited too long for the others, and finds out which of them is to blame.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "convnet/comm/transport.h"

namespace convnet {

/// Once any rank's patience has run out, each rank that is waiting says so on the store. Those that stay silent through
/// this roll call have died, or hang.
inline constexpr std::chrono::seconds kRollCall{3};

/// Before the ranks have connected there can be no roll call, and only the clock tells that one is missing.
class StartLimit {
 public:
  StartLimit(double timeout_seconds, std::string action);

  /// Throws RankError.
  void require_time_left() const;

 private:
  std::chrono::duration<double> timeout_;
  std::string action_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Watchdog {
 public:
  /// Calls `give_up` from its own thread, once it has a verdict.
  Watchdog(int size, double timeout_seconds, RendezvousStore store, std::function<void()> give_up);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  Watchdog(Watchdog&&) = delete;
  Watchdog& operator=(Watchdog&&) = delete;
  ~Watchdog();

  /// Waits may nest. Each end counts as progress.
  void begin_wait();
  void end_wait();

  /// Empty while all is well.
  std::string verdict();

 private:
  using Clock = std::chrono::steady_clock;

  void watch();
  std::string call_the_roll() const;

  int size_;
  std::chrono::duration<double> timeout_;
  RendezvousStore store_;
  std::function<void()> give_up_;
  std::mutex mutex_;
  std::condition_variable ending_;
  bool ends_ = false;
  int waits_ = 0;
  Clock::time_point since_;
  std::string verdict_;
  std::thread thread_;  // last, since it reads the rest
};

}  // namespace convnet
