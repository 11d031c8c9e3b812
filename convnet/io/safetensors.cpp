#include "convnet/io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>

#include "convnet/io/atomic_file.h"
#include "convnet/io/json.h"

namespace convnet {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian, and is not swapped");

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";

// In the order of DType.
constexpr std::array<std::string_view, 5> kTypeNames = {"F32", "BF16", "F64", "I32", "U8"};

struct Placement {
  std::string name;
  DType dtype;
  Index rows, cols;
  Index begin, end;
};

Placement read_placement(const std::string& name, const Json& entry, Index data_bytes) {
  const auto* const type = std::ranges::find(kTypeNames, entry.at("dtype").get<std::string>());
  if (type == kTypeNames.end())
    throw DamageError("'", name, "' has the unsupported type ", entry.at("dtype").get<std::string>());
  const auto whole = [&](const Json& value) {
    if (!value.is_number_unsigned()) throw DamageError("'", name, "' has a size that is not a whole number");
    if (value.get<std::uint64_t>() > static_cast<std::uint64_t>(data_bytes))
      throw DamageError("'", name, "' reaches past the end; the file may be cut short");
    return value.get<Index>();
  };
  Placement placement{name, static_cast<DType>(type - kTypeNames.begin()), 1,
                      1,    whole(entry.at("data_offsets").at(0)),         whole(entry.at("data_offsets").at(1))};
  const auto sides = entry.at("shape").get<std::vector<Json>>();
  Index elements = 1;
  for (std::size_t i = 0; i < sides.size(); ++i) {
    const Index side = whole(sides[i]);
    if (side == 0 || elements > data_bytes / side) throw DamageError("'", name, "' is empty, or larger than the file");
    elements *= side;
    (i == 0 && sides.size() > 1 ? placement.rows : placement.cols) *= side;
  }
  if (placement.end - placement.begin != elements * size_of(placement.dtype))
    throw DamageError("the bytes of '", name, "' do not match its shape");
  return placement;
}

struct Contents {
  std::string head;  // the length and the header
  std::vector<std::string_view> tensors;
};

Contents contents_of(const TensorFile& file, const std::string& target) {
  Json header = {{kMetadata, file.metadata}};
  std::vector<std::string_view> tensors;
  Index position = 0;
  // Wider types first, which keeps every tensor aligned for readers that map the file.
  for (const Index width : {8, 4, 2, 1}) {
    for (const auto& [name, matrix] : file.tensors) {
      if (size_of(matrix.dtype()) != width) continue;
      if (!matrix.is_dense() || matrix.device().is_gpu())
        throw CheckpointError("'", name, "' must be dense and on the CPU to be saved");
      header[name] = {{"dtype", type_name(matrix.dtype())},
                      {"shape", {matrix.rows(), matrix.cols()}},
                      {"data_offsets", {position, position + std::ssize(bytes_in(matrix))}}};
      tensors.push_back(bytes_in(matrix));
      position += std::ssize(tensors.back());
    }
  }
  std::string text = dump(header);
  text.resize(nvmatrix::round_up(text.size(), 8), ' ');
  const std::uint64_t header_bytes = text.size();
  if (header_bytes > kMaxHeaderBytes)
    throw CheckpointError("cannot write ", target, ": its header would exceed ", kMaxHeaderBytes, " bytes");
  return {std::string(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes) + text, tensors};
}

}  // namespace

std::string_view type_name(DType dtype) { return kTypeNames.at(static_cast<std::size_t>(dtype)); }

std::string_view bytes_in(const NVMatrix& matrix) {
  return {static_cast<const char*>(matrix.bytes()), static_cast<std::size_t>(matrix.size() * size_of(matrix.dtype()))};
}

TensorFile read_safetensors(std::istream& stream, const std::function<void(const Metadata&)>& inspect) {
  const Index size = stream.seekg(0, std::ios::end).tellg();
  std::uint64_t header_bytes = 0;
  stream.seekg(0).read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes);
  if (!stream || header_bytes > kMaxHeaderBytes || stream.peek() != '{')
    throw DamageError("it does not start like a safetensors file");
  const Index data_bytes = size - Index{sizeof header_bytes} - static_cast<Index>(header_bytes);
  if (data_bytes < 0) throw DamageError("its header reaches past the end; the file may be cut short");
  std::string text(header_bytes, '\0');
  stream.read(text.data(), std::ssize(text));

  TensorFile file;
  std::vector<Placement> placements;
  const Json header = parse_json(text);
  if (text.find('\0') != std::string::npos) throw DamageError("its header holds a zero byte");  // where parsing stops
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata && !entry.contains("dtype")) throw DamageError("'", name, "' is not a tensor");
  }
  if (header.contains(kMetadata)) header.at(kMetadata).get_to(file.metadata);
  inspect(file.metadata);
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata) placements.push_back(read_placement(name, entry, data_bytes));
  }
  std::ranges::sort(placements, {}, &Placement::begin);
  Index position = 0;
  for (const Placement& placement : placements) {
    if (placement.begin != position)
      throw DamageError("'", placement.name, "' does not start where the tensor before it ends");
    const NVMatrix& matrix = file.tensors[placement.name] =
        NVMatrix::dense(placement.rows, placement.cols, placement.dtype);
    if (!stream.read(static_cast<char*>(matrix.bytes()), std::ssize(bytes_in(matrix))))
      throw DamageError("reading '", placement.name, "' failed");
    position = placement.end;
  }
  if (position != data_bytes) throw DamageError("it has ", data_bytes - position, " bytes after its last tensor");
  return file;
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  const Contents contents = contents_of(file, path.string());
  std::vector<std::string_view> pieces{contents.head};
  pieces.insert(pieces.end(), contents.tensors.begin(), contents.tensors.end());
  write_atomically(path, pieces);
}

std::string safetensors_bytes(const TensorFile& file) {
  Contents contents = contents_of(file, "the checkpoint in memory");
  for (const std::string_view tensor : contents.tensors) contents.head += tensor;
  return std::move(contents.head);
}

}  // namespace convnet
