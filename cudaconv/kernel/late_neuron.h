// A LongEpilogue's neuron, or its gradient, as a kernel sees it.
#pragma once

#include "cudaconv/fused_conv.h"
#include "cudaconv/kernel/texels.h"
#include "cudaconv/neurons/registry.h"

namespace cudaconv {

class LateNeuron {
 public:
  explicit LateNeuron(const LongEpilogue& epilogue)
      : inputs(texels_of(epilogue.neuron_inputs)),
        pulls_back(epilogue.pulls_back),
        kind_(is_late_neuron(epilogue.neuron.kind) ? epilogue.neuron.kind : Neuron::Kind::kIdent),
        parameters_{static_cast<float>(epilogue.neuron.a), static_cast<float>(epilogue.neuron.b)} {}

  NVMATRIX_HD explicit operator bool() const { return kind_ != Neuron::Kind::kIdent; }

  /// Calls body(apply, whether it pulls back), where apply(a pack of results, the pack of inputs) gives the new
  /// results. The kind is looked up once, so that the body's loop has no branch.
  template <class Body>
  NVMATRIX_HD void with(const Body& body) const {
    neurons::Modern::with(kind_, parameters_, [&](const auto& function) {
      const auto run = [&]<bool kBack>(std::bool_constant<kBack> direction) {
        body(
            [&](const Texel& results, const Texel& saved) {
              Pack<BFloat16> values = widen<BFloat16>(results);
              const Pack<BFloat16> at = widen<BFloat16>(saved);
              NVMATRIX_UNROLL
              for (int i = 0; i < kLanes<BFloat16>; ++i)
                values[i] = kBack ? function.gradient(at[i], values[i]) : function.value(values[i]);
              return narrow(values);
            },
            direction);
      };
      pulls_back ? run(std::true_type{}) : run(std::false_type{});
    });
  }

  /// Forward, to one pack.
  NVMATRIX_HD void apply(Texel& results) const {
    if (!*this) return;
    Pack<BFloat16> values = widen<BFloat16>(results);
    neurons::Modern::with(kind_, parameters_, [&](const auto& function) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<BFloat16>; ++i) values[i] = function.value(values[i]);
    });
    results = narrow(values);
  }

  Texel* inputs;  // laid out as the results are
  bool pulls_back;

 private:
  Neuron::Kind kind_;
  neurons::Function<BFloat16> parameters_;
};

}  // namespace cudaconv
