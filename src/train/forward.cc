// The forward pass at a batch size, whatever size the file was exported with.
#include <algorithm>

#include "autodiff/batching.h"
#include "base/element.h"
#include "base/fail.h"
#include "engine/inputs.h"
#include "lower/parts.h"
#include "lower/unroll.h"
#include "passes/passes.h"
#include "train/step_compiler.h"

namespace hr::train {

// Lowers for a part of the batch, and repeats that `times`.
ir::Program StepCompiler::lowered(const std::vector<ir::Type>& inputs, int64_t times,
                                  lower::Mode mode) const {
  const lower::Source& source = compiler_.source();
  const int64_t samples = inputs[0].shape[0];
  lower::Data given;
  for (ir::Type type : inputs) type.shape[0] /= times, given.emplace_back(placeholder(type));
  for (const Parameter& parameter : parameters_) given.emplace_back(parameter.value);
  lower::Stage stage = lower_stage(source, compiler_.first_entry(0), given, mode);
  if (stage.exit.next) lower::refuse_to_train(source, stage.exit);
  ir::Builder wide(ir::widen_halves(std::move(stage.program)));
  ir::Values outputs = wide.program().outputs;
  for (ir::Value& output : outputs) {
    if (!is_half(wide.dtype(output))) continue;
    // The closing cast is skipped, unless it has been folded into a constant.
    const ir::Node& last = wide.node(output);
    output = wide.cast(last.op == ir::Op::kCast ? last.inputs[0] : output, DType::kFloat32);
  }
  ir::Program program = ir::run_passes(std::move(wide).finish(outputs), ir::differentiable_passes());
  ir::Builder b(times > 1 ? autodiff::batched(program, std::ssize(inputs), times) : std::move(program));
  outputs = b.program().outputs;
  for (ir::Value& output : outputs) {
    const Shape own = lower::part_of(b.shape(output), times > 1 ? 1 : 0);
    const bool has_batch = !own.empty() && own[0] == samples / times;
    if (!has_batch && samples > times && output == outputs[0])
      fail<ShapeError>("its first output has shape ", own, ", which does not start with the batch");
    if (has_batch || samples == times)
      output = b.reshape(output, lower::joined({samples}, lower::part_of(own, has_batch ? 1 : 0)));
  }
  return std::move(b).finish(outputs);
}

ir::Program StepCompiler::forward(const std::vector<ir::Type>& inputs, lower::Mode mode) const {
  const TensorSpec& first = compiler_.source().graph().inputs[0];
  const int64_t samples = inputs[0].shape[0],
                declared = first.shape ? first.shape->front().size.value_or(0) : 0;
  const bool is_multiple = declared > 0 && samples % declared == 0;
  std::string problem;
  // A size of 1 can be baked into a file's reshapes even where its inputs leave the batch open.
  for (const int64_t times : {is_multiple ? samples / declared : 1, samples}) {
    try {
      return lowered(inputs, times, mode);
    } catch (const ShapeError& error) {
      if (problem.empty()) problem = error.what();
    }
  }
  fail<InputError>("the model cannot run on a batch of shape ", inputs[0].shape, ": ", problem,
                   declared > 0 && !is_multiple ? join("; it was exported for batches of ", declared,
                                                       ", so use a multiple of that, and drop_last")
                                                : "");
}

}  // namespace hr::train
