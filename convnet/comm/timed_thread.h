// Puts a time limit on calls that wait for other ranks and cannot be broken off, as those that start MPI do.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace convnet {

/// Makes all its calls on one thread, since MPI has to end on the thread that started it.
class TimedThread {
 public:
  explicit TimedThread(double timeout_seconds);
  TimedThread(const TimedThread&) = delete;
  TimedThread& operator=(const TimedThread&) = delete;
  TimedThread(TimedThread&&) = delete;
  TimedThread& operator=(TimedThread&&) = delete;
  ~TimedThread();

  /// Throws what the call throws, or RankError at the limit. The call then goes on, so it must own all that it uses.
  void run(const std::string& action, std::function<void()> call);

  /// Throws that RankError again, if there was one.
  void require_free() const;

 private:
  struct Mailbox;

  double timeout_seconds_;
  std::shared_ptr<Mailbox> mailbox_;
  std::string failure_;
};

}  // namespace convnet
