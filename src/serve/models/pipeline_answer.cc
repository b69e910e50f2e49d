#include "serve/models/pipeline_answer.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.h"
#include "base/shape.h"
#include "serve/models/pipeline_values.h"

namespace hr::serve {
namespace {

struct Part {
  /// Its index in each generator above it.
  std::vector<int64_t> path;
  Array array;
};

// An axis for each generator from `level` on. The parts are in order, and there is at least one.
Array nest_parts(std::span<Part> parts, size_t level, const std::string& output) {
  if (level == parts[0].path.size()) return std::move(parts[0].array);
  std::vector<Array> arrays;
  while (!parts.empty()) {
    const int64_t index = parts[0].path[level];
    const auto next =
        std::ranges::find_if(parts, [&](const Part& part) { return part.path[level] != index; });
    arrays.push_back(nest_parts({parts.begin(), next}, level + 1, output));
    parts = {next, parts.end()};
  }
  if (const std::optional<size_t> odd = make_alike(arrays)) {
    refuse(Status::kInternal, "output ", quote(output), " has parts of ", describe_array(arrays[0]),
           " and of ", describe_array(arrays[*odd]),
           ", which make no tensor; end the pipeline with a node that gathers them");
  }
  return stack(arrays, {std::ssize(arrays)});
}

}  // namespace

PipelineAnswer::PipelineAnswer(const flow::Layout& layout, const std::vector<Port>& ports, Shape shape,
                               Exchange& exchange)
    : layout_(layout),
      ports_(ports),
      shape_(std::move(shape)),
      exchange_(exchange),
      by_message_(product(shape_)) {}

void PipelineAnswer::add(size_t message, const std::vector<Result>& results) {
  for (size_t output = 0; output < ports_.size(); ++output)
    by_message_[message].push_back(array_of(results, output));
}

// Nothing if the output was skipped.
std::optional<Array> PipelineAnswer::array_of(const std::vector<Result>& results, size_t output) {
  const int depth = layout_.outputs[output].depth;
  std::vector<Part> parts;
  for (const Result& result : results) {
    if (result.skipped || result.values()[output].empty() || std::ssize(result.path) < depth) continue;
    std::vector<int64_t> path(result.path.begin(), result.path.begin() + depth);
    // It comes again with each part of a deeper output.
    if (!parts.empty() && parts.back().path == path) continue;
    parts.push_back({std::move(path), array_of_value(result.values()[output], exchange_.commons().host)});
    bytes_ += binary_size(parts.back().array);
    exchange_.hold_answer(bytes_);
  }
  if (!parts.empty()) return nest_parts(parts, /*level=*/0, ports_[output].name);
  if (depth == 0) return std::nullopt;
  return Texts{.shape = Shape(depth, 0)};
}

std::optional<Array> PipelineAnswer::take_output(size_t output) {
  const std::string& name = ports_[output].name;
  const auto is_skipped = [&](const TensorEndpoint::Outputs& outputs) { return !outputs[output]; };
  if (std::ranges::all_of(by_message_, is_skipped)) return std::nullopt;
  std::vector<Array> arrays;
  for (TensorEndpoint::Outputs& outputs : by_message_) {
    if (is_skipped(outputs))
      fail<InputError>("output ", quote(name), " is skipped for element ", arrays.size(),
                       " but not for all; send them one at a time");
    arrays.push_back(std::move(*outputs[output]));
  }
  if (const std::optional<size_t> odd = make_alike(arrays)) {
    fail<InputError>("output ", quote(name), " is ", describe_array(arrays[0]), " for element 0, but ",
                     describe_array(arrays[*odd]), " for element ", *odd, "; send them one at a time");
  }
  return stack(arrays, shape_);
}

TensorEndpoint::Outputs PipelineAnswer::take() {
  TensorEndpoint::Outputs outputs;
  for (size_t output = 0; output < ports_.size(); ++output) outputs.push_back(take_output(output));
  return outputs;
}

}  // namespace hr::serve
