// An operation is one value: a struct of named operands and options. It must have
//
//   static constexpr const char* kName;
//   Operands operands() const;             all of its operands
//   void run(const Launch&) const;         the one place where it is lowered to a kernel
//
// and may have
//
//   Slots prologue(Backend) const;         the steps that its kernel can do to its Source
//   Slots epilogue(Backend) const;         and to its Result
//   int channels() const;                  with a slot that is for each channel: how many it takes the tensor to have
//   int result_channels() const;           the same of the Result, if that has another number than the Source
//   Index sum_parts() const;               with a slot for sums: the parts that it gives each channel's in
//   double flops(const Tensors&) const;    two for each multiply-add of a convolution or a matrix product
//   Index bytes_spared(const Tensors&) const;    of its operands, where it leaves a part of one alone
//   static constexpr bool kReadsTextures, kUsesBlas;    what must be made before it can be captured
//   bool reads_narrow_textures() const;    likewise
#pragma once

#include <memory>
#include <typeinfo>

#include "convnet/ops/launch.h"

namespace convnet {

/// Side branches run beside the forward pass. Gradients of parameters and their updates run beside the backward pass,
/// which does not wait for them. All traffic between ranks is on one stream, so that it has one order on every rank,
/// and what waits for it on another. Muon's update is a long chain of small launches, which would hold up the gradients
/// behind it, so it has several more.
enum class Stream : std::uint8_t {
  kMain,
  kBranches,
  kEvenWeights,
  kOddWeights,
  kSums,
  kNetwork,
  kAfterNetwork,
  kFirstOfChains
};
inline constexpr int kChainStreams = 4;
inline constexpr int kStreamCount = static_cast<int>(Stream::kFirstOfChains) + kChainStreams;

/// A context for each. The rest of the step waits for the main stream and the network, so those are urgent.
std::vector<Context> make_streams(Device device, nvmatrix::ReadPath read_path = nvmatrix::ReadPath::kAuto);

/// Holds an operation of any type, and says where in a step it belongs.
class Op {
 public:
  template <class Value>
    requires requires { Value::kName; }
  Op(Value value) : value_(std::make_unique<Holder<Value>>(std::move(value))) {}  // NOLINT(*-explicit-*)

  /// Null if it is of another type.
  template <class Value>
  const Value* as() const {
    const Held& held = *value_;
    return typeid(held) == typeid(Holder<Value>) ? &static_cast<const Holder<Value>&>(held).value : nullptr;
  }

  template <class... Values>
  bool is_any_of() const {
    return ((as<Values>() != nullptr) || ...);
  }

  /// It keeps its place in the step.
  void assign(Op other) { value_ = std::move(other.value_); }

  std::string_view name() const { return value_->traits().name; }
  bool reads_textures() const { return value_->traits().reads_textures; }
  bool reads_narrow_textures() const { return value_->traits().reads_narrow_textures; }
  bool uses_blas() const { return value_->traits().uses_blas; }
  Operands operands() const { return value_->operands(); }
  void run(const Launch& launch) const { value_->run(launch); }
  Slots prologue(Backend backend) const { return value_->prologue(backend); }
  Slots epilogue(Backend backend) const { return value_->epilogue(backend); }
  int channels() const { return value_->channels(); }
  int result_channels() const { return value_->result_channels(); }
  Index sum_parts() const { return value_->sum_parts(); }
  double flops(const Tensors& tensors) const { return value_->flops(tensors); }

  /// The least that it must read and write.
  Index bytes(const Tensors& tensors) const;

  /// Copies of the value with another Source or Result, which it must have.
  Op with_source(const Source& source) const;
  Op with_result(const Result& result) const;

  std::string label;
  int node = -1;  // whose forward pass it belongs to, if any
  Stream stream = Stream::kMain;

 private:
  struct Traits {
    std::string_view name;
    bool reads_textures, reads_narrow_textures, uses_blas;
  };

  struct Held {
    virtual ~Held() = default;
    virtual std::unique_ptr<Held> clone() const = 0;
    virtual Traits traits() const = 0;
    virtual Operands operands() const = 0;
    virtual void run(const Launch& launch) const = 0;
    virtual Slots prologue(Backend backend) const = 0;
    virtual Slots epilogue(Backend backend) const = 0;
    virtual int channels() const = 0;
    virtual int result_channels() const = 0;
    virtual Index sum_parts() const = 0;
    virtual double flops(const Tensors& tensors) const = 0;
    virtual Index bytes_spared(const Tensors& tensors) const = 0;
  };

  template <class Value>
  struct Holder final : Held {
    explicit Holder(Value own) : value(std::move(own)) {}

    std::unique_ptr<Held> clone() const override { return std::make_unique<Holder>(value); }
    Operands operands() const override { return value.operands(); }
    void run(const Launch& launch) const override { value.run(launch); }

    Traits traits() const override {
      bool is_narrow = false;
      if constexpr (requires { &Value::reads_narrow_textures; }) is_narrow = value.reads_narrow_textures();
      return {Value::kName, requires { requires Value::kReadsTextures; }, is_narrow,
              requires { requires Value::kUsesBlas; }};
    }
    Slots prologue([[maybe_unused]] Backend backend) const override {
      if constexpr (requires { &Value::prologue; }) return value.prologue(backend);
      return {};
    }
    Slots epilogue([[maybe_unused]] Backend backend) const override {
      if constexpr (requires { &Value::epilogue; }) return value.epilogue(backend);
      return {};
    }
    int channels() const override {
      if constexpr (requires { value.channels(); }) return value.channels();
      return 0;
    }
    int result_channels() const override {
      if constexpr (requires { &Value::result_channels; }) return value.result_channels();
      return channels();
    }
    Index sum_parts() const override {
      if constexpr (requires { &Value::sum_parts; }) return value.sum_parts();
      return 0;
    }
    double flops([[maybe_unused]] const Tensors& tensors) const override {
      if constexpr (requires { &Value::flops; }) return value.flops(tensors);
      return 0;
    }
    Index bytes_spared([[maybe_unused]] const Tensors& tensors) const override {
      if constexpr (requires { &Value::bytes_spared; }) return value.bytes_spared(tensors);
      return 0;
    }

    Value value;
  };

  explicit Op(std::unique_ptr<Held> value) : value_(std::move(value)) {}

  std::unique_ptr<Held> value_;
};

/// A step, as a list of operations.
struct Program {
  Tensors tensors;
  std::deque<Op> ops;
  Tensor result;  // if set, it can be read once the step has run
};

}  // namespace convnet
