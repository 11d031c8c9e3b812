// Open MPI, loaded on first use. Every wait polls, so that it can be abandoned.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "convnet/comm/backends.h"
#include "nvmatrix/shared_library.h"

namespace convnet {
namespace {

using nvmatrix::SharedLibrary;

constexpr Index kMostInACall = Index{1} << 30;  // counts are ints
constexpr int kDataTag = 0;
constexpr int kStoreTag = 1;

SharedLibrary open_mpi() {
  const char* const chosen = std::getenv("CONVNET_MPI_LIBRARY");
  return {"Open MPI",
          {chosen != nullptr ? chosen : "libmpi.so.40"},
          "install it (openmpi-bin), or name the file in CONVNET_MPI_LIBRARY",
          SharedLibrary::Names::kGlobal};  // its plug-ins look for them
}

struct Mpi {
  SharedLibrary library = open_mpi();
#define CONVNET_LOAD(function) library.get<decltype(&(function))>(#function)
  decltype(&MPI_Initialized) initialized = CONVNET_LOAD(MPI_Initialized);
  decltype(&MPI_Init_thread) init = CONVNET_LOAD(MPI_Init_thread);
  decltype(&MPI_Finalize) finalize = CONVNET_LOAD(MPI_Finalize);
  decltype(&MPI_Comm_rank) rank = CONVNET_LOAD(MPI_Comm_rank);
  decltype(&MPI_Comm_size) size = CONVNET_LOAD(MPI_Comm_size);
  decltype(&MPI_Comm_split) split = CONVNET_LOAD(MPI_Comm_split);
  decltype(&MPI_Comm_set_errhandler) set_handler = CONVNET_LOAD(MPI_Comm_set_errhandler);
  decltype(&MPI_Error_string) error_text = CONVNET_LOAD(MPI_Error_string);
  decltype(&MPI_Iallreduce) all_reduce = CONVNET_LOAD(MPI_Iallreduce);
  decltype(&MPI_Ibcast) broadcast = CONVNET_LOAD(MPI_Ibcast);
  decltype(&MPI_Isend) send = CONVNET_LOAD(MPI_Isend);
  decltype(&MPI_Irecv) receive = CONVNET_LOAD(MPI_Irecv);
  decltype(&MPI_Iprobe) probe = CONVNET_LOAD(MPI_Iprobe);
  decltype(&MPI_Testall) test = CONVNET_LOAD(MPI_Testall);
#undef CONVNET_LOAD
  // The header's constants are the addresses of these.
  MPI_Comm world = library.get<MPI_Comm>("ompi_mpi_comm_world");
  MPI_Datatype byte = library.get<MPI_Datatype>("ompi_mpi_byte");
  MPI_Datatype float32 = library.get<MPI_Datatype>("ompi_mpi_float");
  MPI_Datatype float64 = library.get<MPI_Datatype>("ompi_mpi_double");
  MPI_Op sum = library.get<MPI_Op>("ompi_mpi_op_sum");
  MPI_Errhandler return_errors = library.get<MPI_Errhandler>("ompi_mpi_errors_return");
};

const Mpi& mpi() {
  static const Mpi functions;
  return functions;
}

void check(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  mpi().error_text(status, text.data(), &length);
  throw DeviceError("MPI failed while ", action, ": ", text.substr(0, length));
}

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int was_started = 0;
    int threading = 0;
    check(mpi().initialized(&was_started), "starting");
    owns_mpi_ = was_started == 0;
    if (owns_mpi_) check(mpi().init(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading), "starting");
    check(mpi().rank(mpi().world, &rank_), "starting");
    check(mpi().size(mpi().world, &size_), "starting");
    // A communicator of our own keeps apart from the messages of a program that uses MPI itself.
    check(mpi().split(mpi().world, 0, rank_, &all_), "starting");
    check(mpi().set_handler(all_, mpi().return_errors), "starting");
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  void add_group(const Ranks& group) override {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(group) == size_ || groups_.contains(group)) return;
    const int colour = std::ranges::count(group, rank_) > 0 ? 0 : MPI_UNDEFINED;
    check(mpi().split(all_, colour, rank_, &groups_[group]), "making a group");
  }

  void sum(Context& /*context*/, const Ranks& group, const std::vector<const NVMatrix*>& matrices) override {
    MPI_Comm among = std::ssize(group) == size_ ? all_ : groups_.at(group);
    for (const NVMatrix* matrix : matrices) {
      const auto width = static_cast<int>(size_of(matrix->dtype()));
      post(matrix->bytes(), bytes(*matrix), [&](void* data, int count, MPI_Request* request) {
        return mpi().all_reduce(MPI_IN_PLACE, data, count / width, width == 8 ? mpi().float64 : mpi().float32,
                                mpi().sum, among, request);
      });
    }
    wait();
  }

  void broadcast(Context& /*context*/, int root, const NVMatrix& matrix) override {
    broadcast_bytes(root, matrix.bytes(), bytes(matrix));
  }

  void broadcast_bytes(int root, void* first, Index length) {
    post(first, length, [&](void* data, int count, MPI_Request* request) {
      return mpi().broadcast(data, count, mpi().byte, root, all_, request);
    });
    wait();
  }

  void exchange(Context& /*context*/, const std::vector<Transfer>& transfers) override {
    for (const Transfer& transfer : transfers) {
      post(transfer.matrix->bytes(), bytes(*transfer.matrix), [&](void* data, int count, MPI_Request* request) {
        return transfer.sends ? mpi().send(data, count, mpi().byte, transfer.peer, kDataTag, all_, request)
                              : mpi().receive(data, count, mpi().byte, transfer.peer, kDataTag, all_, request);
      });
    }
    wait();
  }

  void abandon() override { abandoned_ = true; }

  void leave() override {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(owns_mpi_, false)) mpi().finalize();
  }

  // An empty message to each rank, which is only ever probed for.
  void announce() {
    const std::scoped_lock lock(mutex_);
    for (int peer = 0; peer < size_; ++peer) {
      MPI_Request request = nullptr;
      mpi().send(nullptr, 0, mpi().byte, peer, kStoreTag, all_, &request);
    }
  }

  Ranks announced() {
    const std::scoped_lock lock(mutex_);
    Ranks ranks;
    for (int peer = 0; peer < size_; ++peer) {
      int has_come = 0;
      mpi().probe(peer, kStoreTag, all_, &has_come, MPI_STATUS_IGNORE);
      if (has_come != 0) ranks.push_back(peer);
    }
    return ranks;
  }

 private:
  template <class Call>
  void post(void* first, Index length, const Call& call) {
    const std::scoped_lock lock(mutex_);
    for (Index done = 0; done < length; done += kMostInACall) {
      const auto count = static_cast<int>(std::min(kMostInACall, length - done));
      check(call(static_cast<char*>(first) + done, count, &requests_.emplace_back()), "sending");
    }
  }

  void wait() {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    while (!abandoned_ && !has_finished())
      std::chrono::steady_clock::now() - start < 20ms ? std::this_thread::yield() : std::this_thread::sleep_for(20us);
    requests_.clear();
  }

  bool has_finished() {
    const std::scoped_lock lock(mutex_);
    int finished = 0;
    check(mpi().test(static_cast<int>(requests_.size()), requests_.data(), &finished, MPI_STATUSES_IGNORE), "waiting");
    return finished != 0;
  }

  std::mutex mutex_;  // the watchdog uses the store from its own thread
  bool owns_mpi_ = false;
  int rank_ = 0, size_ = 1;
  MPI_Comm all_ = nullptr;
  std::map<Ranks, MPI_Comm> groups_;
  std::vector<MPI_Request> requests_;
  std::atomic<bool> abandoned_ = false;
};

}  // namespace

std::string mpi_file() { return mpi().library.file(); }

MpiWorld start_mpi() {
  const auto transport = std::make_shared<MpiTransport>();
  const auto share = [transport](std::string bytes) {
    transport->broadcast_bytes(0, bytes.data(), std::ssize(bytes));
    return bytes;
  };
  return {transport->rank(),
          transport->size(),
          {share, [transport] { transport->announce(); }, [transport] { return transport->announced(); }},
          transport};
}

}  // namespace convnet
