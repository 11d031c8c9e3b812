// A libFuzzer target for the config and checkpoint readers. Any input may be refused, but only with the library's own
// errors. scripts/fuzz runs it.
#include "convnet/checkpoint/checkpoint.h"
#include "convnet/graph/graph.h"
#include "convnet/layers/read_config.h"

namespace {

using namespace convnet;

// A form feed parts the definition from the parameters.
void read_as_config(std::string_view bytes) {
  const std::size_t gap = std::min(bytes.find('\f'), bytes.size());
  const IniFile parameters("params.cfg", bytes.substr(gap));
  NetSpec spec = read_config({"layers.cfg", bytes.substr(0, gap)}, parameters);
  const Graph graph(spec, {{{3, 24, 24}}, Shape::flat(1), Shape::flat(10)});
  // What was accepted must come back from a checkpoint's JSON.
  try {
    const Graph again(spec_from_json(to_json(graph.spec()), "json"), graph.data());
    if (again.parameter_count() != graph.parameter_count()) std::abort();
  } catch (const ConfigError&) {
    std::abort();
  }
  reread_parameters(spec, parameters);
}

void read_as_checkpoint(const std::string& bytes) { read_checkpoint(std::as_bytes(std::span(bytes))); }

// A header, a zero byte and the tensors. The right length is put in front, so that a header can grow and shrink.
std::string with_length(std::string_view bytes) {
  const std::uint64_t length = std::min(bytes.find('\0'), bytes.size());
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  return file.append(bytes.substr(0, length)).append(bytes.substr(std::min<std::size_t>(length + 1, bytes.size())));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    if (bytes.starts_with('{')) {
      read_as_checkpoint(with_length(bytes));
    } else if (size > 8 && bytes[8] == '{') {
      read_as_checkpoint(std::string(bytes));
    } else {
      read_as_config(bytes);
    }
  } catch (const ConfigError&) {      // NOLINT(bugprone-empty-catch)
  } catch (const CheckpointError&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
