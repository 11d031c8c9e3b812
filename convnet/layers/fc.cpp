// fc, and sfc, which cuts its inputs and its outputs into parts and connects each part only to its own.
#include "convnet/layers/registry.h"
#include "convnet/layers/weighted.h"
#include "convnet/plan/layer_pass.h"
#include "cudaconv/neuron.h"
#include "nvmatrix/gemm.h"

namespace convnet {
namespace {

class FcLayer final : public WeightedLayer {
 public:
  FcLayer(const LayerSetup& setup, bool split) : parts_(split ? setup.options.integer("parts") : 1) {
    if (!setup.options.has("outputs")) {
      if (setup.classes < 1)
        setup.spec.fail_at("", "with no outputs= it needs the data's number of classes, which is not known");
      setup.spec.settings["outputs"].text = std::to_string(setup.classes);
    }
    const int outputs = setup.options.has("outputs") ? setup.options.integer("outputs") : setup.classes;
    for (const LayerSetup::Input& input : setup.inputs) {
      if (input.shape.size() % parts_ != 0) {
        setup.options.fail("parts", "parts=", parts_, " does not divide the ", input.shape.size(), " values of '",
                           input.spec->name, "'");
      }
      add_weights(setup, input.shape.size(), outputs);
      info_.flops += 2.0 * static_cast<double>(input.shape.size()) * outputs;
    }
    info_.title = split ? "split fully-connected" : "fully-connected";
    info_.output = Shape::flat(setup.checked_size(Index{outputs} * parts_));
    info_.output_kind = OutputKind::kWideIfWanted;
    add_biases(setup, 1, info_.output.size());
  }

  void forward(LayerPass& pass) const override {
    // With a ragged number of units cuBLAS takes a kernel several times slower. So the weights' padding is multiplied
    // too, into rows that are never read.
    const Index units = info_.output.size();
    const Index rows = parts_ == 1 ? NVMatrix::padded_stride(units, pass.storage()) : units;
    const Tensor product = pass.temporary(rows, pass.dtype_of(pass.output()));
    for (int i = 0; i < input_count(); ++i) {
      multiply(pass.add("forward", {product, i > 0}, {pass.parameter(i), pass.input(i)}, {}), {.transpose_a = true});
    }
    pass.add("bias", {pass.output()}, {product, biases(pass)}, [units](const OpCall& op) {
      cudaconv::affine(op.context, op.in(0).slice_rows(0, units), 1, op.optional_in(1), op.output());
    });
  }

  void backward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      if (pass.wants_grad(i))
        multiply(pass.add("input_grad", pass.input_grad(i), {pass.parameter(i), pass.output_grad()}, {}), {});
      if (pass.learns(i))
        multiply(pass.add_parameter_grad("weight_grad", i, {pass.input(i), pass.output_grad()}, {}),
                 {.transpose_b = true});
    }
    bias_backward(pass);
  }

 private:
  // Makes the operation a product of its inputs. In every pass, each part is a run of rows in all three matrices.
  void multiply(Op& product, nvmatrix::GemmOptions options) const {
    product.has_epilogue = false;
    product.uses_blas = true;
    if (options.transpose_b && parts_ == 1) product.meaning = meaning::OuterProduct{};
    product.run = [options, parts = parts_](const OpCall& op) {
      nvmatrix::GemmOptions with_beta = options;
      with_beta.beta = op.accumulates() ? 1 : 0;
      const NVMatrix& first = op.in(0);
      const Index cols = options.transpose_a ? op.out().rows() / parts : first.cols();
      const NVMatrix left =
          NVMatrix::wrap(first.bytes(), first.rows(), cols, first.stride(), first.dtype(), first.device());
      for (int i = 0; i < parts; ++i) {
        const auto part = [&](const NVMatrix& m) {
          return m.slice_rows(m.rows() / parts * i, m.rows() / parts * (i + 1));
        };
        nvmatrix::gemm(op.context, part(left), part(op.in(1)), part(op.out()), with_beta);
      }
    };
  }

  int parts_;
};

}  // namespace

LayerTypes fc_types() {
  return {
      {"fc", "A fully connected layer. Several inputs have a matrix each, and are summed.", 1, kMaxLayerInputs,
       Keys{Key::integer("outputs", "the number of units; by default the data's classes")
                .from(1)
                .otherwise("")
                .required_in(kOld)} +
           WeightedLayer::keys(),
       make_layer<FcLayer, false>},
      {"sfc", "Cuts each input into equal parts, and connects each part fully to units of its own.", 1, kMaxLayerInputs,
       Keys{Key::integer("outputs", "the units of each part").from(1),
            Key::integer("parts", "the number of parts").from(1)} +
           WeightedLayer::keys(),
       make_layer<FcLayer, true>}};
}

}  // namespace convnet
