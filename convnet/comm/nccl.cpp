// NCCL, loaded on first use.
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "convnet/comm/backends.h"
#include "convnet/comm/watchdog.h"
#include "nvmatrix/cuda/check.h"
#include "nvmatrix/shared_library.h"

namespace convnet {
namespace {

using nvmatrix::SharedLibrary;
using nvmatrix::gpu::CurrentGpu;
using nvmatrix::gpu::stream_of;

std::vector<std::string>& suggestions() {
  static std::vector<std::string> files;
  return files;
}

SharedLibrary open_nccl() {
  std::vector<std::string> files = suggestions();
  files.insert(files.end(), {"libnccl.so.2", CONVNET_NCCL_HINT});
  if (const char* chosen = std::getenv("CONVNET_NCCL_LIBRARY")) files = {chosen};
  return {"NCCL", files,
          concat("install it with: pip install nvidia-nccl-cu", CUDART_VERSION / 1000,
                 ", or name the file in CONVNET_NCCL_LIBRARY")};
}

struct Nccl {
  SharedLibrary library = open_nccl();
#define CONVNET_LOAD(function) library.get<decltype(&(function))>(#function)
  decltype(&ncclGetUniqueId) make_id = CONVNET_LOAD(ncclGetUniqueId);
  decltype(&ncclCommInitRankConfig) init = CONVNET_LOAD(ncclCommInitRankConfig);
  decltype(&ncclCommGetAsyncError) get_state = CONVNET_LOAD(ncclCommGetAsyncError);
  decltype(&ncclCommSplit) split = CONVNET_LOAD(ncclCommSplit);
  decltype(&ncclCommAbort) abort = CONVNET_LOAD(ncclCommAbort);
  decltype(&ncclGetErrorString) error_text = CONVNET_LOAD(ncclGetErrorString);
  decltype(&ncclGetLastError) last_error = CONVNET_LOAD(ncclGetLastError);
  decltype(&ncclGroupStart) begin_group = CONVNET_LOAD(ncclGroupStart);
  decltype(&ncclGroupEnd) end_group = CONVNET_LOAD(ncclGroupEnd);
  decltype(&ncclAllReduce) all_reduce = CONVNET_LOAD(ncclAllReduce);
  decltype(&ncclBroadcast) broadcast = CONVNET_LOAD(ncclBroadcast);
  decltype(&ncclSend) send = CONVNET_LOAD(ncclSend);
  decltype(&ncclRecv) receive = CONVNET_LOAD(ncclRecv);
#undef CONVNET_LOAD
};

const Nccl& nccl() {
  static const Nccl functions;
  return functions;
}

void check(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  throw DeviceError("NCCL failed while ", action, ": ", nccl().error_text(status), ": ", nccl().last_error(nullptr));
}

// NCCL may be aborted only while no thread is in one of its calls. So the communicators do not block: a call returns
// at once, and we wait for its end outside NCCL, where abandon() can come between.
class NcclTransport final : public Transport {
 public:
  NcclTransport(Device device, int rank, int size, const RendezvousStore& store, double timeout_seconds)
      : context_(device), rank_(rank), size_(size) {
    // Or the first step would connect the ranks while it is being captured.
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    const CurrentGpu current(context_.device());
    ncclUniqueId id{};
    if (rank == 0) check(nccl().make_id(&id), "starting");
    const std::string shared = store.share({static_cast<const char*>(id.internal), sizeof id});
    std::memcpy(&id, shared.data(), std::min(sizeof id, shared.size()));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    try {
      call(
          all_, "connecting the ranks", [&] { return nccl().init(&all_, size, id, rank, &config); },
          StartLimit(timeout_seconds, "starting NCCL"));
    } catch (...) {
      abandon();
      throw;
    }
  }

  void add_group(const Ranks& group) override {
    if (std::ssize(group) == size_ || groups_.contains(group)) return;
    const CurrentGpu current(context_.device());
    const bool is_member = std::ranges::count(group, rank_) > 0;
    ncclComm_t* made = nullptr;  // NCCL's thread fills it in, also after we have given up
    call(all_, "making a group", [&] {
      made = &groups_[group];
      return nccl().split(all_, is_member ? 0 : NCCL_SPLIT_NOCOLOR, rank_, made, nullptr);
    });
    if (is_member) call(*made, "making a group", [] { return ncclInProgress; });
  }

  // The calls of one group become one kernel.
  void sum(Context& context, const Ranks& group, const std::vector<const NVMatrix*>& matrices) override {
    ncclComm_t among = std::ssize(group) == size_ ? all_ : groups_.at(group);
    at_once(context, among, matrices, "summing", [&](const NVMatrix* matrix, cudaStream_t stream) {
      return nccl().all_reduce(matrix->bytes(), matrix->bytes(), elements(*matrix),
                               matrix->dtype() == DType::kFloat64 ? ncclFloat64 : ncclFloat32, ncclSum, among, stream);
    });
  }

  void broadcast(Context& context, int root, const NVMatrix& matrix) override {
    const CurrentGpu current(context.device());
    call(all_, "broadcasting", [&] {
      return nccl().broadcast(matrix.bytes(), matrix.bytes(), bytes(matrix), ncclUint8, root, all_, stream_of(context));
    });
  }

  void exchange(Context& context, const std::vector<Transfer>& transfers) override {
    at_once(context, all_, transfers, "sending", [&](const Transfer& transfer, cudaStream_t stream) {
      const NVMatrix& matrix = *transfer.matrix;
      return transfer.sends ? nccl().send(matrix.bytes(), bytes(matrix), ncclUint8, transfer.peer, all_, stream)
                            : nccl().receive(matrix.bytes(), bytes(matrix), ncclUint8, transfer.peer, all_, stream);
    });
  }

  // An abort stops the kernels at once, but returns only when no graph holds any of them.
  void abandon() override {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_abandoned_, true)) return;
    const auto abort = [](ncclComm_t communicator) {
      if (communicator != nullptr) std::thread(nccl().abort, communicator).detach();
    };
    abort(all_);
    for (const auto& [ranks, group] : groups_) abort(group);
  }

  // Destroying a communicator would wait for the graphs of every net that is still alive. The process is ending anyway.
  void leave() override {}

 private:
  // Returns once the work is on its stream. `begin` may set the communicator, or leave that to NCCL's thread.
  void call(const ncclComm_t& communicator, const char* action, const std::function<ncclResult_t()>& begin,
            const std::optional<StartLimit>& limit = std::nullopt) {
    const auto unless_abandoned = [&](const auto& step) {
      const std::scoped_lock lock(mutex_);
      if (is_abandoned_) throw RankError("NCCL was stopped while ", action);
      return step();
    };
    ncclResult_t status = unless_abandoned(begin);
    if (status == ncclSuccess) status = ncclInProgress;  // a split says so before it has ended
    while (status == ncclInProgress) {
      if (limit) limit->require_time_left();
      unless_abandoned([&] {
        if (communicator != nullptr) check(nccl().get_state(communicator, &status), action);
      });
      if (status == ncclInProgress) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    check(status, action);
  }

  template <class Items, class Call>
  void at_once(Context& context, ncclComm_t communicator, const Items& items, const char* action, const Call& add) {
    const CurrentGpu current(context.device());
    cudaStream_t stream = stream_of(context);
    call(communicator, action, [&] {
      check(nccl().begin_group(), action);
      ncclResult_t failure = ncclSuccess;
      for (const auto& item : items) {
        const ncclResult_t status = failure == ncclSuccess ? add(item, stream) : failure;
        if (status != ncclInProgress) failure = status;
      }
      const ncclResult_t ended = nccl().end_group();
      return failure == ncclSuccess ? ended : failure;
    });
    nvmatrix::gpu::watch(context, "of NCCL");
  }

  Context context_;
  int rank_, size_;
  std::mutex mutex_;  // held in each call of NCCL
  bool is_abandoned_ = false;
  ncclComm_t all_ = nullptr;
  std::map<Ranks, ncclComm_t> groups_;
};

}  // namespace

void suggest_nccl(const std::filesystem::path& file) { suggestions().push_back(file); }

std::string nccl_file() { return nccl().library.file(); }

std::shared_ptr<Transport> start_nccl(Device device, int rank, int size, const RendezvousStore& store,
                                      double timeout_seconds) {
  return std::make_shared<NcclTransport>(device, rank, size, store, timeout_seconds);
}

}  // namespace convnet
