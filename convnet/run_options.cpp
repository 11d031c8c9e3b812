#include "convnet/run_options.h"

#include "nvmatrix/compatibility.h"

namespace convnet {
namespace {

using cudaconv::Backend;

constexpr int kFirstWithBFloat16 = 80;

DType parse_precision(std::string_view precision, DType automatic) {
  if (precision == "auto") return automatic;
  if (precision == "bf16") return DType::kBFloat16;
  if (precision == "fp32") return DType::kFloat32;
  if (precision == "fp64") return DType::kFloat64;
  throw ConfigError("unknown precision '", precision, "'; use auto, bf16, fp32 or fp64");
}

}  // namespace

Engine choose_engine(const RunOptions& options, const nvmatrix::GpuInfo& gpu, const nvmatrix::CudaStatus& build) {
  Engine engine{.storage = parse_precision(options.precision, DType::kBFloat16), .notice = {}};
  if (engine.storage == DType::kFloat64)
    throw DeviceError("fp64 is for checks on the CPU; on ", gpu.name, " use fp32 or bf16");
  if (engine.storage == DType::kBFloat16 && gpu.capability < kFirstWithBFloat16) {
    engine.storage = DType::kFloat32;
    engine.notice = concat("using fp32: ", gpu.name, " has capability ", nvmatrix::capability_text(gpu.capability),
                           ", and bf16 needs ", nvmatrix::capability_text(kFirstWithBFloat16));
  }
  engine.backend = resolve_backend(options.backend, gpu, build, engine.storage);
  const Backend best = gpu.capability == 90 ? Backend::kSm90 : Backend::kSm80;
  if (engine.storage == DType::kBFloat16 && options.backend == Backend::kAuto && engine.backend != best) {
    engine.notice = concat("using the slower back end ", name_of(engine.backend), ": this build has no ", name_of(best),
                           " code for ", gpu.name, ". ", rebuild_advice(build, gpu.capability));
  }
  return engine;
}

Engine choose_engine(const RunOptions& options) {
  require_usable(options.device);
  if (options.device.is_gpu()) return choose_engine(options, gpu_info(options.device), nvmatrix::cuda_status());
  const DType storage = parse_precision(options.precision, DType::kFloat32);
  return {storage, resolve_backend(options.backend, options.device, storage), {}};
}

}  // namespace convnet
