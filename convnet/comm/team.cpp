#include "convnet/comm/team.h"

#include <algorithm>
#include <numeric>

#include "convnet/comm/backends.h"
#include "convnet/comm/watchdog.h"
#include "convnet/io/crc32.h"
#include "nvmatrix/copy.h"

namespace convnet {

Team::Team(Device device, int rank, int size, std::shared_ptr<Transport> transport, std::shared_ptr<Transport> mpi,
           const Board& board, double timeout)
    : context_(device), rank_(rank), size_(size), transport_(std::move(transport)), mpi_(std::move(mpi)) {
  if (!(timeout > 0)) throw ConfigError("the time limit for other ranks must be above 0, not ", timeout);
  if (!transport_) return;
  watchdog_ = std::make_unique<Watchdog>(size, timeout, board, [this] {
    transport_->abandon();
    if (mpi_) mpi_->abandon();
  });
}

Team::~Team() = default;

std::shared_ptr<Team> Team::alone() {
  return std::shared_ptr<Team>(new Team(Device::cpu(), 0, 1, nullptr, nullptr, {}, 1));
}

std::shared_ptr<Team> Team::from_mpi(Device device, double timeout_seconds) {
  const MpiWorld world = start_mpi();
  const auto team_on = [&](Device own, std::shared_ptr<Transport> transport) {
    return std::shared_ptr<Team>(
        new Team(own, world.rank, world.size, std::move(transport), world.transport, world.board, timeout_seconds));
  };
  std::shared_ptr<Team> team = team_on(Device::cpu(), world.transport);
  team->require_same({{"kind of device", device.is_gpu() ? "GPU" : "CPU"}});
  if (!device.is_gpu()) return team;
  team->together(nccl_file);
  return team_on(device, start_nccl(device, world.rank, world.size, world.board));
}

std::shared_ptr<Team> Team::from_board(Device gpu, int rank, int size, const Board& board, double timeout_seconds) {
  if (!gpu.is_gpu()) throw DeviceError("ranks on the CPU talk through MPI, so start them with mpirun or srun");
  return std::shared_ptr<Team>(
      new Team(gpu, rank, size, start_nccl(gpu, rank, size, board), nullptr, board, timeout_seconds));
}

Ranks Team::everyone() const {
  Ranks ranks(size_);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void Team::leave() {
  if (!communicates() || !watchdog_->verdict().empty()) return;
  together([] {});  // so that no rank closes a link that another still uses
  watchdog_ = nullptr;
  transport_->leave();
  if (mpi_) mpi_->leave();
  transport_ = nullptr;
}

void Team::watched(const std::function<void()>& action) {
  if (!communicates()) {
    if (size_ > 1) throw RankError("this rank has left its team");
    return action();
  }
  const auto throw_if_given_up = [&] {
    if (const std::string verdict = watchdog_->verdict(); !verdict.empty()) throw RankError(verdict);
  };
  throw_if_given_up();
  watchdog_->begin_wait();
  try {
    action();
  } catch (...) {
    watchdog_->end_wait();
    throw_if_given_up();  // the cause, where the transport's own error is only the effect
    throw;
  }
  watchdog_->end_wait();
  throw_if_given_up();
}

void Team::add_group(const Ranks& group) {
  if (group.size() > 1) watched([&] { transport_->add_group(group); });
}

void Team::sum(Context& context, const Ranks& group, const std::vector<const NVMatrix*>& matrices) {
  if (!muted_) watched([&] { transport_->sum(context, group, matrices); });
}

void Team::broadcast(Context& context, int root, const NVMatrix& matrix) {
  if (!muted_) watched([&] { transport_->broadcast(context, root, matrix); });
}

void Team::exchange(Context& context, const std::vector<Transport::Transfer>& transfers) {
  if (!muted_) watched([&] { transport_->exchange(context, transfers); });
}

std::vector<double> Team::sum(std::vector<double> numbers) {
  if (size_ == 1 || numbers.empty()) return numbers;
  watched([&] {
    const NVMatrix on_host = NVMatrix::wrap(numbers.data(), 1, std::ssize(numbers));
    if (mpi_) return mpi_->sum(context_, everyone(), {&on_host});
    const NVMatrix on_device = scratch_matrix(context_, 1, on_host.cols(), DType::kFloat64);
    nvmatrix::copy(context_, on_host, on_device);
    transport_->sum(context_, everyone(), {&on_device});
    nvmatrix::copy(context_, on_device, on_host);
  });
  return numbers;
}

std::vector<double> Team::gather(const std::vector<double>& numbers) {
  std::vector<double> all(numbers.size() * size_);
  std::ranges::copy(numbers, all.begin() + std::ssize(numbers) * rank_);
  return sum(std::move(all));
}

Index Team::least(Index number) { return static_cast<Index>(std::ranges::min(gather({static_cast<double>(number)}))); }

std::string Team::text_of(int root, const std::string& text) {
  const double length = sum({rank_ == root ? static_cast<double>(text.size()) : 0}).front();
  std::vector<double> characters(static_cast<std::size_t>(length));
  if (rank_ == root) std::ranges::copy(text, characters.begin());
  characters = sum(std::move(characters));
  std::string result;
  for (const double character : characters) result += static_cast<char>(character);
  return result;
}

void Team::together(const std::function<void()>& action) {
  if (!communicates()) return action();
  stopped_together_ = false;
  std::exception_ptr thrown;
  std::string message;
  try {
    action();
  } catch (const std::exception& error) {
    thrown = std::current_exception();
    message = error.what();
  }
  muted_ = false;
  const auto failed = static_cast<int>(least(thrown ? rank_ : size_));
  if (failed == size_) return;
  message = text_of(failed, message.substr(0, message.find('\n')));
  stopped_together_ = true;
  if (thrown) std::rethrow_exception(thrown);
  throw PeerError("rank ", failed, " has stopped: ", message);
}

void Team::require_same(const std::vector<std::pair<std::string, std::string>>& named_parts) {
  if (size_ == 1) return;
  // Always as many, or ranks that have come to different calls could not be told so.
  constexpr std::size_t kMostParts = 8;
  std::vector<double> own(kMostParts);
  for (std::size_t i = 0; i < named_parts.size(); ++i) own.at(i) = crc32(named_parts[i].first + named_parts[i].second);
  const std::vector<double> all = gather(own);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i] == all[i % kMostParts]) continue;
    stopped_together_ = true;
    throw ConfigError("rank ", i / kMostParts, " and rank 0 differ in their ",
                      named_parts.at(std::min(i % kMostParts, named_parts.size() - 1)).first,
                      "; all ranks need the same files and options");
  }
}

}  // namespace convnet
