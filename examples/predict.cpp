// Prints the class probabilities of raw images, a line each. An image is its bytes, as channels by height by width, in
// the size that the net was trained on before any crop. With - for the checkpoint, it is read from standard input.
//
//   predict model.safetensors images.raw
#include <convnet/convnet.h>

#include <fstream>
#include <iomanip>
#include <iostream>

namespace {

using namespace convnet;

std::vector<std::uint8_t> read_all(std::istream& stream) { return {std::istreambuf_iterator<char>(stream), {}}; }

Snapshot load(std::string_view name) {
  if (name != "-") return read_checkpoint(name);
  const std::vector<std::uint8_t> bytes = read_all(std::cin);  // or bytes that the program holds
  return read_checkpoint(std::as_bytes(std::span(bytes)));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw ConfigError("usage: predict CHECKPOINT IMAGES");
  Snapshot snapshot = load(argv[1]);
  const Index size = snapshot.preprocessing ? snapshot.preprocessing->transform.stored.size() : snapshot.data[0].size();
  Net net(std::move(snapshot), {.device = Device::parse("auto")});

  std::ifstream file(argv[2], std::ios::binary);
  const std::vector<std::uint8_t> pixels = read_all(file);
  if (!file || std::ssize(pixels) % size != 0) throw DataError(argv[2], " must hold images of ", size, " bytes each");
  std::vector<NVMatrix> inputs;
  inputs.push_back(NVMatrix::wrap(pixels.data(), std::ssize(pixels) / size, size));

  const NVMatrix probabilities = net.predict(Dataset(std::move(inputs)));
  std::cout << std::setprecision(9);
  for (Index i = 0; i < probabilities.size(); ++i)
    std::cout << probabilities.data<float>()[i] << ((i + 1) % probabilities.cols() == 0 ? '\n' : ' ');
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
