// The operations that only training needs.
#include <algorithm>

#include "cuda/codegen/generators.h"
#include "cuda/codegen/tree_reduction.h"
#include "cuda/prepare.h"
#include "ir/reference.h"

namespace hr::cuda {
namespace {

KernelWriter training_writer(const Request& request, std::string_view name) {
  return KernelWriter(request, name, {text::windows, text::training});
}

enum class WeightLayout : uint8_t { kFiltersLast, kFiltersFirst };

// For any window and groups. The offset is the weight's position, and the terms are the gradient's pixels.
TreeReduction weight_gradient_reduction(const Request& request, Location result, WeightLayout layout) {
  const int64_t filters = request.node.type.shape.back();
  const int64_t filter_size = request.node.type.size() / filters;
  TreeReduction reduction;
  reduction.name = "weight_gradient";
  reduction.headers = {text::reductions, text::windows, text::training};
  if (layout == WeightLayout::kFiltersFirst) {
    reduction.kept = {{filters, filter_size}, {{1, filters}}};
  } else {
    reduction.kept = {{filter_size, filters}, {{filters, 1}}};
  }
  reduction.reduced = {{request.input(1).size() / filters}, {{0}}};
  reduction.write = [&request, result, filters](KernelWriter& writer) -> TreeReduction::Expressions {
    const auto& attrs = request.node.get<ir::WeightGradient>();
    const Shape& gradient = request.input(1).shape;
    const Shape pixels(gradient.begin(), gradient.end() - 1);
    const Code type(type_of(request.node.type.dtype));
    const Code term =
        call_of("weight_gradient_term", "offset", "i", writer.input(0), writer.input(1),
                writer.sizes(request.node.type.shape), writer.sizes(pixels), writer.axes(attrs.window),
                writer.number(request.input(0).shape.back()), writer.divisor(filters / attrs.groups));
    return {.state = type,
            .identity = "0",
            .term = term,
            .combine = "p + q",
            .store = writer.pointer(result, type) + "[position] = state"};
  };
  return reduction;
}

// Whether each pixel of the gradient belongs to the one pixel of x at its place.
bool pairs_pixels(const ir::Window& window, const Shape& x, const Shape& gradient) {
  return product(window.taps) == 1 && product(window.strides) == 1 &&
         window.before == Shape(window.taps.size()) && std::equal(x.begin(), x.end() - 1, gradient.begin());
}

NodeWork cublas_weight_gradient(const Request& request) {
  const int64_t filters = request.node.type.shape.back();
  const Gemm gemm = {.batch = 1,
                     .rows = request.node.type.size() / filters,
                     .columns = filters,
                     .depth = request.input(1).size() / filters,
                     .is_a_transposed = true};
  const LibraryCall call = {
      .problem = gemm, .a = Location::operand(0), .b = Location::operand(1), .result = Location::result()};
  return {"cublas", {call}};
}

// cuDNN gives the filters first, so a second kernel transposes its result.
NodeWork cudnn_weight_gradient(const Request& request, const ir::Window& window) {
  const ir::Type& type = request.node.type;
  Shape weights = type.shape;
  std::rotate(weights.begin(), weights.end() - 1, weights.end());
  Convolution problem =
      convolution_for(request.input(0).shape, weights, request.input(1).shape, window, request.may_round);
  problem.is_weight_gradient = true;
  const LibraryCall call = {.problem = problem,
                            .a = Location::operand(0),
                            .b = Location::operand(1),
                            .result = Location::scratch()};

  const int64_t filters = type.shape.back();
  const int64_t filter_size = type.size() / filters;
  KernelWriter writer(request, "copy");
  const Code at = call_of("locate", "index", writer.sizes({filter_size, filters}));
  const Code from = call_of("offset_of", at, writer.ints({1, filter_size}));
  const Code body =
      join(writer.result(), "[index] = ", writer.pointer(Location::scratch(), "const float"), "[", from, "]");
  return {
      .name = "cudnn", .actions = {call, writer.for_each(type.size(), body)}, .scratch_bytes = type.bytes()};
}

}  // namespace

NodeWork column_sums(const Request& request) {
  const int64_t columns = request.input(2).size();
  const int64_t rows = request.input(0).size() / columns;
  TreeReduction reduction;
  reduction.name = "column_sums";
  reduction.headers = {text::reductions};
  reduction.kept = {{columns}, {{1}}};
  reduction.reduced = {{rows}, {{columns}}};
  reduction.write = [&](KernelWriter& writer) -> TreeReduction::Expressions {
    const Code column = "offset - i * " + writer.number(columns);
    const Code a = join("(", writer.input(0), "[offset] - ", writer.input(2), "[", column, "])");
    const Code b = join("(", writer.input(1), "[offset] - ", writer.input(3), "[", column, "])");
    const Code sums = writer.result();
    return {.state = template_of("List", type_of(request.node.type.dtype), 2),
            .identity = "{}",
            .term = join("{{", a, ", ", a, " * ", b, "}}"),
            .combine = "{{p[0] + q[0], p[1] + q[1]}}",
            .store = join(sums, "[position] = state[0]; ", sums, "[position + ", writer.number(columns),
                          "] = state[1]")};
  };
  return reduction_work(request, reduction);
}

KernelLaunch plain_weight_gradient(const Request& request, const LibraryCall& call) {
  const bool replaces_cudnn = std::holds_alternative<Convolution>(call.problem);
  const WeightLayout layout = replaces_cudnn ? WeightLayout::kFiltersFirst : WeightLayout::kFiltersLast;
  return reduction_kernel(request, weight_gradient_reduction(request, call.result, layout));
}

NodeWork weight_gradient(const Request& request) {
  const auto& attrs = request.node.get<ir::WeightGradient>();
  const Shape& x = request.input(0).shape;
  if (attrs.groups == 1 && request.node.type.dtype == DType::kFloat32) {
    if (pairs_pixels(attrs.window, x, request.input(1).shape)) return cublas_weight_gradient(request);
    if (is_padded_evenly(attrs.window, x)) return cudnn_weight_gradient(request, attrs.window);
  }
  return reduction_work(request,
                        weight_gradient_reduction(request, Location::result(), WeightLayout::kFiltersLast));
}

NodeWork max_pool_indices(const Request& request) {
  const ir::Node& node = request.node;
  KernelWriter writer = training_writer(request, "max_pool_indices");
  const Code call = call_of("max_pool_indices", "index", writer.input(0), writer.result(),
                            writer.sizes(node.type.shape), writer.axes(node.get<ir::Pool>().window));
  return {"max_pool_indices", {writer.for_each(node.type.size(), call)}};
}

NodeWork window_gradient(const Request& request) {
  const ir::Type& type = request.node.type;
  const auto& attrs = request.node.get<ir::WindowGradient>();
  KernelWriter writer = training_writer(request, "window_gradient");
  const Code call =
      call_of(template_of("window_gradient", attrs.is_max_pool), "index", writer.input(0), writer.input(1),
              writer.result(), writer.sizes(type.shape), writer.axes(attrs.window));
  return {"window_gradient", {writer.for_each(type.size(), call)}};
}

NodeWork noise(const Request& request) {
  Shape factors;
  for (const uint32_t factor : ir::kNoiseFactors) factors.push_back(static_cast<int32_t>(factor));
  const auto seed = static_cast<int32_t>(request.node.get<ir::Random>().seed);
  KernelWriter writer = training_writer(request, "noise");
  const Code value = call_of("noise", "index", writer.number(seed), writer.input(0), writer.ints(factors));
  const Code body = join(writer.result(), "[index] = ", value);
  return {"noise", {writer.for_each(request.node.type.size(), body)}};
}

NodeWork update(const Request& request) {
  using Operand = ir::UpdateOperand;
  KernelWriter starter = training_writer(request, "start_update");
  const Code start =
      call_of("start_update", "index", starter.pointer(Location::error(), "int"), starter.result());

  const int64_t moments = std::ssize(request.node.inputs) - Operand::kMoments;
  const std::string_view type = type_of(request.input(Operand::kWeight).dtype);
  KernelWriter writer = training_writer(request, "update");
  const auto moment = [&](int64_t which) {
    return writer.pointer(which < moments ? Location::operand(Operand::kMoments + which) : Location(), type);
  };
  const Code weight = writer.pointer(Location::operand(Operand::kWeight), type);
  const Code call =
      call_of(template_of("update", moments), "index", weight, writer.input(Operand::kGradient),
              writer.input(Operand::kScale), writer.input(Operand::kCoefficients, "Coefficients"), moment(0),
              moment(1), writer.result());
  return {"update",
          {starter.for_each(1, start), writer.for_each(request.input(Operand::kWeight).size(), call)}};
}

}  // namespace hr::cuda
