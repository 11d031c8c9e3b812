// What every layer type implements. A layer holds no data and runs nothing: it says what it is, and adds operations
// to a plan.
#pragma once

#include <functional>
#include <memory>

#include "convnet/config/options.h"
#include "convnet/kernels/update.h"
#include "convnet/random.h"
#include "cudaconv/conv.h"

namespace convnet {

class LayerPass;
class OnnxBuilder;
struct OnnxValue;

/// Of one case.
struct Shape {
  static Shape flat(int size) { return {{size, 1, 1}, true}; }

  Index size() const { return image.size(); }
  bool operator==(const Shape&) const = default;

  ImageShape image;
  bool is_flat = false;  // no one has said how these values form an image
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// The type in which a layer takes an input. In a net of float32 or float64, the first three are the same.
enum class InputKind : std::uint8_t {
  kStorage,
  kWide,        // float32 even in a bfloat16 net: logits, probabilities, targets
  kLikeOutput,  // wide if the layer's own output is
  kLabels,      // int32
};

enum class OutputKind : std::uint8_t { kStorage, kWideIfWanted, kWide };

enum class Start : std::uint8_t { kNormal, kUniform, kIdentity, kWhitening };

struct ParameterSpec {
  std::string name;           // such as "weights.0" or "biases"
  bool is_bias = false;       // or another vector: kept as one row, and never in bfloat16
  bool is_statistic = false;  // the layer itself keeps it up to date, and it has no gradient
  Index rows = 1;             // as users see it
  Index cols = 1;

  Start start = Start::kNormal;
  double initial = 0;  // the deviation or the bound of weights, or the value of a vector
  std::string init_function;
  std::optional<cudaconv::ConvShape> conv;  // if they are a convolution's filters

  std::string source_layer;  // if not empty, the matrix is that layer's
  int source_index = 0;
  bool takes_owners_rate = false;  // then its own rate only switches its part of the gradient on or off

  Schedule rate;
  Optimizer optimizer;
  int update_period = 0;
  Constraint constraint;
};

struct LayerInfo {
  std::string title;  // as in cuda-convnet's log, such as "max-pooling"
  Shape output;       // flat and of size 0 for a cost
  OutputKind output_kind = OutputKind::kStorage;
  std::vector<InputKind> input_kinds;  // kStorage where the list ends
  std::vector<ParameterSpec> parameters;
  double flops = 0;  // of the forward pass of one case, counting only products of weights
};

/// A user's function that makes a tensor, for `initWFunc`, `initBFunc` or `initCFunc`.
struct InitRequest {
  enum class Kind : std::uint8_t { kWeights, kBiases, kConnections };

  Kind kind;
  std::string function;  // as in the file
  std::string layer;
  int input = 0;
  std::vector<Index> shape;  // rows and columns; for connections: groups, channels, channels of a filter
};

/// Returns a matrix on the CPU: of the shape asked for, or for connections one row.
using InitFunction = std::function<NVMatrix(const InitRequest&)>;

class Layer;

/// What a layer's constructor is given.
struct LayerSetup {
  struct Input {
    Shape shape;
    const LayerSpec* spec;
    const Layer* layer;
  };

  const Options& options;
  LayerSpec& spec;  // what a layer draws at random, it writes here, so that checkpoints keep it
  std::vector<Input> inputs;
  const NetSpec& net;
  const std::vector<Shape>& data;  // by dataIdx
  std::uint64_t seed;
  const InitFunction& init_function;
  int classes;  // of the data; 0 if unknown

  int input_count() const { return static_cast<int>(inputs.size()); }

  /// An input as an image: of `channels` channels if the layer has that key set, else as it came.
  ImageShape image(int input = 0) const;

  /// An input as an image of that many channels. If it was flat or had others, it is taken to be square.
  ImageShape image_of(int input, int channels) const;

  /// Throws unless all inputs have one size.
  void require_equal_sizes() const;

  /// A size as an int, or an error if it is past the limit.
  int checked_size(Index size) const;
};

class Layer {
 public:
  virtual ~Layer() = default;

  const LayerInfo& info() const { return info_; }

  virtual void forward(LayerPass& pass) const = 0;

  /// Called if the output has a gradient, and an input or a parameter wants one.
  virtual void backward(LayerPass& pass) const = 0;

  /// What it computes in a test; the result may have any shape of the output's size. By default it is refused.
  virtual OnnxValue to_onnx(OnnxBuilder& onnx) const;

 protected:
  LayerInfo info_;
};

/// Keys that many image layers share.
Key channels_key();
Key rounding_key();

}  // namespace convnet
