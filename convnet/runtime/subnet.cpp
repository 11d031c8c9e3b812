#include "convnet/runtime/subnet.h"

#include <algorithm>
#include <mutex>

#include "nvmatrix/guest.h"
#include "nvmatrix/memory.h"

namespace convnet {
namespace {

namespace gpu = nvmatrix::gpu;

// For each pass. An allocator that caches gives a loop the same few places again and again.
constexpr std::size_t kMostPlaces = 16;

struct Streams {
  std::recursive_mutex mutex;
  std::vector<Context> contexts;

  Context& main() { return contexts.front(); }
};

// Never destroyed, since the caller's allocator may remember the stream.
Streams& streams_of(Device device) {
  static std::mutex mutex;
  static auto* const all = new std::map<int, Streams>;
  const std::scoped_lock lock(mutex);
  Streams& streams = (*all)[device.is_gpu() ? device.index() : -1];
  if (streams.contexts.empty()) streams.contexts = make_streams(device);
  return streams;
}

void require_block(const void* block, Index bytes) {
  if (bytes > 0 && (block == nullptr || reinterpret_cast<std::uintptr_t>(block) % nvmatrix::kAllocationAlignment != 0))
    throw DataError("a subnet's memory must start at a multiple of ", nvmatrix::kAllocationAlignment, " bytes");
}

}  // namespace

void* subnet_stream(Device device) {
  require_usable(device);
  return streams_of(device).main().stream();
}

Subnet::Subnet(const Graph& graph, const Ports& ports, const RunOptions& options)
    : device_(options.device), engine_(choose_engine(options)) {
  Streams& streams = streams_of(device_);
  const std::scoped_lock lock(streams.mutex);
  addresses_ = NVMatrix(1, ports.count() * Index{sizeof(void*)}, DType::kUInt8, device_);
  program_ = std::make_shared<Program>(
      make_subnet_program(graph, ports, engine_.storage, streams.main(), addresses_, options.fusion, engine_.backend));
  pause_ = find_pause(*program_);
  layout_ = lay_out(*program_, pause_);
}

void Subnet::run(Pass pass, const Call& call) {
  require_block(call.kept, kept_bytes());
  require_block(call.spare, spare_bytes(pass));
  Streams& streams = streams_of(device_);
  const std::scoped_lock lock(streams.mutex);
  gpu::order_streams(device_, call.stream, streams.main().stream());
  write_addresses(streams.main(), call.addresses, addresses_);
  launch(pass, call);
  gpu::order_streams(device_, streams.main().stream(), call.stream);
}

Plan Subnet::bind(Pass pass, const Call& call) const {
  const auto at = [&](Index offset, Index bytes) -> void* {
    if (offset < kept_bytes()) return static_cast<std::byte*>(call.kept) + offset;
    const Index beyond = offset - kept_bytes();
    return beyond + bytes <= spare_bytes(pass) ? static_cast<std::byte*>(call.spare) + beyond : nullptr;
  };
  const bool is_forward = pass == Pass::kForward;
  return {program_,
          is_forward ? 0 : pause_,
          is_forward ? pause_ : std::ssize(program_->ops),
          place_tensors(program_->tensors, layout_, device_, at),
          streams_of(device_).contexts,
          {engine_.backend}};
}

// Textures and a graph pay only for memory that comes again. So the first pass there goes without, to the same bits.
void Subnet::launch(Pass pass, const Call& call) {
  Context& main = streams_of(device_).main();
  if (!main.on_gpu()) return bind(pass, call).launch();
  const Memory memory{reinterpret_cast<std::uintptr_t>(call.kept), gpu::allocation_id(device_, call.kept),
                      reinterpret_cast<std::uintptr_t>(call.spare), gpu::allocation_id(device_, call.spare)};
  std::list<Bound>& places = bound_.at(static_cast<int>(pass));
  if (const auto known = std::ranges::find(places, memory, &Bound::memory); known != places.end()) {
    places.splice(places.begin(), places, known);
    main.set_read_path(nvmatrix::ReadPath::kAuto);
    known->plan.capture();
    ++replays_;
  } else {
    if (places.size() == kMostPlaces) places.pop_back();
    places.push_front({memory, bind(pass, call)});
    main.set_read_path(nvmatrix::ReadPath::kRestrict);
  }
  places.front().plan.launch();
}

}  // namespace convnet
