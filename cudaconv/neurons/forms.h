// How neurons are written in a config file.
#pragma once

#include <span>
#include <string_view>

#include "cudaconv/neuron.h"

namespace cudaconv {

struct NeuronForm {
  std::string_view name;
  Neuron::Kind kind;
  int parameters;
  std::string_view formula;

  /// Such as "tanh[a,b]".
  std::string usage() const;
};

/// Of every neuron in registry.h.
std::span<const NeuronForm> registered_neurons();

const NeuronForm& form_of(Neuron::Kind kind);

}  // namespace cudaconv
