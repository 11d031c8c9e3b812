// The processes that train one net together, one for each GPU. docs/multi-gpu.md describes it.
#pragma once

#include <memory>

#include "convnet/comm/transport.h"

namespace convnet {

class Watchdog;

inline constexpr double kDefaultTimeoutSeconds = 300;

/// Unless it says otherwise, every rank makes each call, in the same order and from one thread at a time. A call that
/// has waited `timeout_seconds` for another rank throws RankError, which names that rank.
class ProcessGroup {
 public:
  /// One rank that never communicates.
  static std::shared_ptr<ProcessGroup> alone();

  /// The ranks that mpirun or srun started, each with its own device. NCCL carries what is on GPUs.
  static std::shared_ptr<ProcessGroup> from_mpi(Device device, double timeout_seconds = kDefaultTimeoutSeconds);

  /// GPU ranks from any other launcher.
  static std::shared_ptr<ProcessGroup> from_store(Device gpu, int rank, int size, const RendezvousStore& store,
                                                  double timeout_seconds = kDefaultTimeoutSeconds);

  /// An earlier name of from_store().
  static std::shared_ptr<ProcessGroup> from_board(Device gpu, int rank, int size, const RendezvousStore& store,
                                                  double timeout_seconds = kDefaultTimeoutSeconds) {
    return from_store(gpu, rank, size, store, timeout_seconds);
  }

  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ProcessGroup(ProcessGroup&&) = delete;
  ProcessGroup& operator=(ProcessGroup&&) = delete;
  ~ProcessGroup();

  int rank() const { return rank_; }
  int size() const { return size_; }
  Device device() const { return context_.device(); }
  bool communicates() const { return transport_ != nullptr; }
  Ranks everyone() const;

  /// The last call of a run that has gone well. Without it, mpirun takes the end of a rank for a failure.
  void leave();

  // As in Transport. They do nothing while the process group is muted, for plans that are made only to see if they fit.
  void add_group(const Ranks& group);
  void sum(Context& context, const Ranks& group, const std::vector<const NVMatrix*>& matrices);
  void broadcast(Context& context, int root, const NVMatrix& matrix);
  void exchange(Context& context, const std::vector<Transport::Transfer>& transfers);
  void mute(bool muted) { muted_ = muted; }

  /// For this rank alone: runs something that may wait for other ranks, under the time limit.
  void watched(const std::function<void()>& action);

  std::vector<double> sum(std::vector<double> numbers);

  /// Each rank's numbers in turn. All give as many.
  std::vector<double> gather(const std::vector<double>& numbers);
  Index least(Index number);

  /// The root's text, which may be any bytes.
  std::string text_of(int root, std::string text);

  /// Runs an action that does not communicate. If it throws on any rank, it throws on all: PeerError on the others.
  void together(const std::function<void()>& action);

  /// For this rank alone: whether the last together() threw, so that all ranks are still in step.
  bool has_stopped_together() const { return !communicates() || stopped_together_; }

  /// Throws ConfigError on all ranks, with the name of the first part that differs from rank 0's.
  void require_same(const std::vector<std::pair<std::string, std::string>>& named_parts);

 private:
  enum class Meeting : std::uint8_t { kTogether, kRequireSame };
  static constexpr std::size_t kMeetingNumbers = 8;

  std::vector<double> meet(Meeting kind, std::vector<double> numbers);
  void for_host(const NVMatrix& matrix, const std::function<void(Transport&, const NVMatrix&)>& call);

  ProcessGroup(Device device, int rank, int size, std::shared_ptr<Transport> transport, std::shared_ptr<Transport> mpi,
               const RendezvousStore& store, double timeout);

  Context context_;
  int rank_, size_;
  std::shared_ptr<Transport> transport_;
  std::shared_ptr<Transport> mpi_;  // if it launched the ranks; it then carries the host's numbers
  std::unique_ptr<Watchdog> watchdog_;
  bool muted_ = false;
  bool stopped_together_ = false;
};

using Team = ProcessGroup;  // its earlier name

}  // namespace convnet
