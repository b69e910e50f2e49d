#include "train/step/forward.h"

#include <string>
#include <utility>

#include "autodiff/batching.h"
#include "base/dtype_traits.h"
#include "base/fail.h"
#include "ir/builder.h"
#include "lower/common/shapes.h"
#include "lower/driver/unroll.h"
#include "passes/passes.h"
#include "train/step/objective.h"

namespace hr::train {
namespace {

// Half precision is trained in float32, up to and including the outputs.
ir::Program in_full_precision(ir::Program program) {
  ir::Builder b(ir::widen_halves(std::move(program)));
  ir::Values outputs = b.program().outputs;
  for (ir::Value& output : outputs) {
    if (!is_half(b.dtype(output))) continue;
    // The closing cast is skipped, unless it has been folded into a constant.
    const ir::Node& last = b.node(output);
    const ir::Value before_cast = last.op == ir::Op::kCast ? last.inputs[0] : output;
    output = b.cast(before_cast, DType::kFloat32);
  }
  return std::move(b).finish(outputs);
}

// If there are several `parts`, each output has them along a further first axis.
ir::Program with_samples_first(ir::Program program, int64_t samples, int64_t parts) {
  const int64_t part_size = samples / parts;
  ir::Builder b(std::move(program));
  ir::Values outputs = b.program().outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Shape part_shape = lower::part_of(b.shape(outputs[i]), parts > 1 ? 1 : 0);
    if (!part_shape.empty() && part_shape[0] == part_size) {
      outputs[i] = b.reshape(outputs[i], lower::joined({samples}, lower::part_of(part_shape, 1)));
    } else if (part_size == 1) {
      outputs[i] = b.reshape(outputs[i], lower::joined({samples}, part_shape));
    } else if (i == 0) {
      fail<ShapeError>("its first output has shape ", part_shape, ", which does not start with the batch");
    }
  }
  return std::move(b).finish(outputs);
}

// Lowers the model for one of several equal `parts` of the batch, and then joins the parts in the IR.
ir::Program lower_in_parts(const Compiler& compiler, const Network& network,
                           const std::vector<ir::Type>& inputs, int64_t parts, lower::Mode mode) {
  lower::Data data;
  for (ir::Type type : inputs) {
    type.shape[0] /= parts;
    data.emplace_back(placeholder(type));
  }
  for (const Parameter& parameter : network.parameters()) data.emplace_back(parameter.value);
  lower::Stage stage = lower_stage(compiler.source(), compiler.first_entry(0), data, mode);
  if (stage.exit.next) lower::refuse_to_train(compiler.source(), stage.exit);

  ir::Program program =
      ir::run_passes(in_full_precision(std::move(stage.program)), ir::differentiable_passes());
  if (parts > 1) program = autodiff::batched(program, std::ssize(inputs), parts);
  return with_samples_first(std::move(program), inputs[0].shape[0], parts);
}

}  // namespace

ir::Program lower_forward_pass(const Compiler& compiler, const Network& network,
                               const std::vector<ir::Type>& inputs, lower::Mode mode) {
  const TensorSpec& first_input = network.model().inputs[0];
  const int64_t samples = inputs[0].shape[0];
  const int64_t declared_batch = first_input.shape ? first_input.shape->front().size.value_or(0) : 0;
  const bool is_multiple = declared_batch > 0 && samples % declared_batch == 0;

  // A size of 1 can be baked into a file's reshapes even where its inputs leave the batch open. So the
  // second try is with one sample in each part.
  std::string problem;
  for (const int64_t parts : {is_multiple ? samples / declared_batch : 1, samples}) {
    try {
      return lower_in_parts(compiler, network, inputs, parts, mode);
    } catch (const ShapeError& error) {
      if (problem.empty()) problem = error.what();
    }
  }
  if (declared_batch > 0 && !is_multiple)
    problem += join("; it was exported for batches of ", declared_batch,
                    ", so use a multiple of that, and drop_last");
  fail<InputError>("the model cannot run on a batch of shape ", inputs[0].shape, ": ", problem);
}

}  // namespace hr::train
