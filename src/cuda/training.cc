// The operations that only training needs.
#include <algorithm>

#include "base/memory.h"
#include "cuda/folding.h"
#include "cuda/prepare.h"
#include "ir/reference.h"

namespace hr::cuda {
namespace {

Location operand(int64_t index) { return {Location::kOperand, index}; }

// For any window and groups. The offset is the weight's position, and the terms are the gradient's pixels.
Folding correlation(const Request& request, Location result, bool filters_first) {
  const Shape &weights = request.node.type.shape, &g = request.input(1).shape;
  const int64_t filters = weights.back(), rest = product(weights) / filters;
  const auto write = [=, &request](KernelWriter& writer) -> Folding::Parts {
    const auto& attrs = request.node.get<ir::WeightGradient>();
    const Code type(type_of(request.node.type.dtype));
    const Code arguments =
        listed(writer.input(0), writer.input(1), writer.sizes(weights),
               writer.sizes(Shape(g.begin(), g.end() - 1)), writer.axes(attrs.window),
               writer.number(request.input(0).shape.back()), writer.divisor(filters / attrs.groups));
    return {type, "0", join("correlation_term(offset, i, ", arguments, ")"), "p + q",
            writer.pointer(result, type) + "[position] = state"};
  };
  return {"weight_gradient",
          filters_first ? Walk{{filters, rest}, {{1, filters}}} : Walk{{rest, filters}, {{filters, 1}}},
          Walk{{product(g) / filters}, {{0}}}, write};
}

}  // namespace

Recipe column_sums(const Request& request) {
  const int64_t columns = request.input(2).size(), rows = request.input(0).size() / columns;
  const auto write = [&](KernelWriter& writer) -> Folding::Parts {
    const auto centred = [&](size_t i) {
      return join("(", writer.input(i), "[offset] - ", writer.input(i + 2), "[offset - i * ",
                  writer.number(columns), "])");
    };
    const Code first = centred(0), sums = writer.result();
    return {
        join("List<", type_of(request.node.type.dtype), ", 2>"), "{}",
        join("{{", first, ", ", first, " * ", centred(1), "}}"), "{{p[0] + q[0], p[1] + q[1]}}",
        join(sums, "[position] = state[0], ", sums, "[position + ", writer.number(columns), "] = state[1]")};
  };
  return fold(request, {"column_sums", Walk{{columns}, {{1}}}, Walk{{rows}, {{columns}}}, write});
}

KernelLaunch plain_weight_gradient(const Request& request, const LibraryCall& call) {
  const Folding folding =
      correlation(request, call.result, std::holds_alternative<Convolution>(call.problem));
  return std::get<KernelLaunch>(fold(request, folding, false).actions[0]);
}

Recipe weight_gradient(const Request& request) {
  const auto& [window, groups] = request.node.get<ir::WeightGradient>();
  const ir::Type& type = request.node.type;
  const Shape &x = request.input(0).shape, &g = request.input(1).shape;
  const int64_t filters = g.back(), rest = type.size() / filters;
  const bool suits_library = groups == 1 && type.dtype == DType::kFloat32;
  if (suits_library && product(window.taps) * product(window.strides) == 1 &&
      window.before == Shape(window.taps.size()) && std::equal(x.begin(), x.end() - 1, g.begin())) {
    const Product outer = {
        .batch = 1, .rows = rest, .columns = filters, .depth = product(g) / filters, .is_a_transposed = true};
    return {"cublas", {LibraryCall{outer, operand(0), operand(1), {}, {}, {Location::kResult}}}};
  }
  if (!suits_library || !is_padded_evenly(window, x))
    return fold(request, correlation(request, {Location::kResult}, false));

  Shape weights = type.shape;
  std::rotate(weights.begin(), weights.end() - 1, weights.end());
  Convolution problem = convolution_for(x, weights, g, window, request.may_round);
  problem.makes_weights = true;
  KernelWriter writer(request, "copy");
  const Code filters_last =
      join(writer.result(), "[index] = ", writer.pointer({Location::kScratch}, "const float"),
           "[offset_of(locate(index, ", writer.sizes({rest, filters}), "), ", writer.ints({1, rest}), ")]");
  return {"cudnn",
          {LibraryCall{problem, operand(0), operand(1), {}, {}, {Location::kScratch}},
           writer.for_each(type.size(), filters_last)},
          type.bytes()};
}

Recipe window_gradient(const Request& request) {
  const ir::Node& node = request.node;
  const auto* spread = std::get_if<ir::WindowGradient>(&node.attrs);
  KernelWriter writer(request, name_of(node.op), {text::windows, text::training});
  const Code start = spread != nullptr ? join("spread<", spread->is_max_pool, ">(index, ",
                                              listed(writer.input(0), writer.input(1)))
                                       : "winners(index, " + writer.input(0);
  const Code rest = listed(writer.result(), writer.sizes(node.type.shape),
                           writer.axes(spread != nullptr ? spread->window : node.get<ir::Pool>().window));
  return {name_of(node.op), {writer.for_each(node.type.size(), join(listed(start, rest), ")"))}};
}

Recipe noise(const Request& request) {
  Shape factors;
  for (const uint32_t factor : ir::kNoiseFactors) factors.push_back(static_cast<int32_t>(factor));
  KernelWriter writer(request, "noise", {text::windows, text::training});
  const Code arguments = listed(writer.number(static_cast<int32_t>(request.node.get<ir::Random>().seed)),
                                writer.input(0), writer.ints(factors));
  return {"noise",
          {writer.for_each(request.node.type.size(),
                           join(writer.result(), "[index] = noise(index, ", arguments, ")"))}};
}

Recipe update(const Request& request) {
  using Operand = ir::UpdateOperand;
  const int64_t moments = std::ssize(request.node.inputs) - Operand::kMoments;
  KernelWriter start(request, "start_update", {text::windows, text::training}),
      writer(request, "update", {text::windows, text::training});
  const auto state = [&](bool is_there, int64_t index) {
    return writer.pointer(is_there ? operand(index) : Location(), type_of(request.input(0).dtype));
  };
  const Code arguments =
      listed(state(true, Operand::kWeight), writer.input(Operand::kGradient), writer.input(Operand::kScale),
             writer.input(Operand::kCoefficients, "Coefficients"), state(moments > 0, Operand::kMoments),
             state(moments > 1, Operand::kMoments + 1), writer.result());
  const Code flags = listed(start.pointer({Location::kFault}, "int"), start.result());
  return {"update",
          {start.for_each(1, join("start_update(index, ", flags, ")")),
           writer.for_each(request.input(0).size(), join("update<", moments, ">(index, ", arguments, ")"))}};
}

}  // namespace hr::cuda
