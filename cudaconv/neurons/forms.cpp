#include "cudaconv/neurons/forms.h"

#include <algorithm>

#include "cudaconv/neurons/registry.h"

namespace cudaconv {

std::string NeuronForm::usage() const { return nvmatrix::concat(name, std::array{"", "[a]", "[a,b]"}.at(parameters)); }

std::span<const NeuronForm> registered_neurons() { return neurons::Registry::kForms; }

const NeuronForm& form_of(Neuron::Kind kind) {
  const auto found = std::ranges::find(registered_neurons(), kind, &NeuronForm::kind);
  if (found == registered_neurons().end()) throw OperandError("there is no neuron of kind ", static_cast<int>(kind));
  return *found;
}

}  // namespace cudaconv
