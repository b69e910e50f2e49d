// Matrix products, convolutions and pools.
#include "base/memory.h"
#include "base/shape.h"
#include "cuda/codegen/generators.h"
#include "cuda/codegen/kernel_writer.h"
#include "plan/backend.h"
#include "plan/winograd_weights.h"

namespace hr::cuda {
namespace {

using ir::Op;

Location bias_of(const ir::Epilogue& epilogue) { return epilogue.bias ? Location::operand(2) : Location(); }

Location residual_of(const ir::Epilogue& epilogue) {
  return epilogue.residual ? Location::operand(epilogue.residual_operand()) : Location();
}

// An Epilogue of kernels/windows.cuh, which finishes sums and stores them.
Code epilogue_code(KernelWriter& writer, const Request& request, const ir::Epilogue& epilogue,
                   Location result = Location::result()) {
  const std::string_view type = type_of(request.node.type.dtype);
  const Code const_type = join("const ", type);
  Code activated = clamped(writer, "x", epilogue.bounds);
  if (epilogue.activation != Op::kCast) activated = call_of(function_of(epilogue.activation), activated);
  return call_of(template_of("epilogue_of", epilogue.bias, epilogue.residual),
                 writer.pointer(bias_of(epilogue), const_type),
                 writer.pointer(residual_of(epilogue), const_type), writer.pointer(result, type),
                 join("[&](auto x) { return ", activated, "; }"));
}

// Adds a kernel for the part of an epilogue that a library has left undone, if there is any.
void add_epilogue_kernel(NodeWork& work, const Request& request, const ir::Epilogue& epilogue) {
  if (!epilogue.bias && !epilogue.residual && epilogue.is_linear()) return;
  const int64_t size = request.node.type.size();
  const int64_t columns = request.node.type.shape.back();
  const int64_t lanes = lanes_for(columns);
  KernelWriter writer(request, "epilogue", {text::windows});
  const Code call =
      call_of(template_of("apply_epilogue", lanes), "index", writer.sizes({size / columns, columns / lanes}),
              epilogue_code(writer, request, epilogue));
  work.actions.emplace_back(writer.for_each(size / lanes, call));
}

// The result's shape, with its channels counted in packs.
Shape shape_in_packs(const Request& request, int64_t lanes) {
  Shape packs = request.node.type.shape;
  packs.back() /= lanes;
  return packs;
}

bool is_depthwise(const Request& request) {
  const int64_t groups = request.node.get<ir::Conv>().groups;
  return groups == request.input(0).shape.back() && groups == request.node.type.shape.back();
}

KernelLaunch plain_convolution(const Request& request, const ir::Epilogue& epilogue) {
  const auto& conv = request.node.get<ir::Conv>();
  const ir::Type& type = request.node.type;
  const int64_t channels = request.input(0).shape.back();
  const int64_t filters = type.shape.back();
  const int64_t group_filters = filters / conv.groups;
  int64_t lanes = lanes_for(is_depthwise(request) ? channels : group_filters);
  // For a channel, and for a filter.
  Shape weight_strides = {filters, 1};
  if (conv.filters_first) {
    lanes = 1;
    weight_strides = {1, request.input(1).size() / filters};
  }

  KernelWriter writer(request, "convolve", {text::windows});
  const Code function = template_of("convolve", type_of(type.dtype), lanes, is_depthwise(request));
  const Code call = call_of(
      function, "index", writer.input(0), writer.input(1), writer.sizes(shape_in_packs(request, lanes)),
      writer.axes(conv.window), writer.number(channels), writer.number(channels / conv.groups),
      writer.divisor(group_filters), writer.ints(weight_strides), epilogue_code(writer, request, epilogue));
  return writer.for_each(type.size() / lanes, call);
}

KernelLaunch plain_matmul(const Request& request, const LibraryCall& library_call,
                          const ir::Epilogue& epilogue) {
  const auto& gemm = std::get<Gemm>(library_call.problem);
  const int64_t lanes = lanes_for(gemm.columns);
  const Shape packs = {gemm.batch, gemm.rows, gemm.columns / lanes};
  KernelWriter writer(request, "matmul", {text::windows});
  const Code function = template_of("matmul", type_of(request.node.type.dtype), lanes);
  const Code a = writer.pointer(library_call.a, type_of(request.input(0).dtype));
  const Code call =
      call_of(function, "index", a, writer.input(1), writer.sizes(packs), writer.number(gemm.depth),
              epilogue_code(writer, request, epilogue, library_call.result));
  return writer.for_each(product(packs), call);
}

// Winograd's method for tiles of 4 by 4: a transform of the input, a batch of products, and a transform back.
class WinogradConvolution {
 public:
  explicit WinogradConvolution(const Request& request)
      : request_(request),
        conv_(request.node.get<ir::Conv>()),
        x_(request.input(0).shape),
        y_(request.node.type.shape),
        channels_(x_[3]),
        filters_(y_[3]),
        pixels_(x_[0] * x_[1] * x_[2]),
        tiles_down_(ceil_div(y_[1], kTileSide)),
        tiles_across_(ceil_div(y_[2], kTileSide)),
        tiles_(y_[0] * tiles_down_ * tiles_across_),
        points_(Location::scratch()),
        products_(Location::scratch(bytes_of_points(channels_))),
        energies_(Location::scratch(products_.at + bytes_of_points(filters_))) {}

  NodeWork work() const {
    const Gemm gemm = {.batch = kPoints, .rows = tiles_, .columns = filters_, .depth = channels_};
    const LibraryCall multiply = {
        .problem = gemm, .a = points_, .b = Location::operand(1), .result = products_};
    return {.name = "winograd",
            .actions = {measure_pixels(), transform_input(), multiply, transform_output()},
            .scratch_bytes = energies_.at + pixels_ * kFloatBytes,
            .may_overwrite = residual_bit(conv_.epilogue)};
  }

 private:
  static constexpr int64_t kTileSide = 4;
  static constexpr int64_t kPoints = 36;
  static constexpr int64_t kFloatBytes = sizeof(float);

  int64_t bytes_of_points(int64_t depth) const {
    return round_up(kPoints * tiles_ * depth * kFloatBytes, kDeviceAlignment);
  }
  KernelWriter writer_for(std::string_view name) const {
    return KernelWriter(request_, name, {text::windows, text::winograd});
  }

  KernelLaunch measure_pixels() const {
    KernelWriter writer = writer_for("pixel_energies");
    const Code call = call_of("pixel_energy", "index", writer.input(0), writer.number(channels_),
                              writer.pointer(energies_, "float"));
    return writer.for_each(pixels_, call);
  }

  KernelLaunch transform_input() const {
    const Shape threads = {y_[0], tiles_down_, tiles_across_, channels_};
    KernelWriter writer = writer_for("winograd_input");
    const Code call = call_of("winograd_input", "index", writer.input(0), writer.pointer(points_, "float"),
                              writer.number(product(threads)), writer.sizes(threads),
                              writer.ints({x_[1], x_[2]}), writer.ints(conv_.window.before));
    return writer.for_each(product(threads), call);
  }

  KernelLaunch transform_output() const {
    const Shape threads = {y_[0], tiles_down_, tiles_across_, filters_};
    KernelWriter writer = writer_for("winograd_output");
    // The plain weights follow the transformed ones.
    const Code taps = join(writer.input(1), " + ", writer.number(kPoints * channels_ * filters_));
    const Code direct =
        "DirectConvolution" + braced(writer.input(0), writer.pointer(energies_, "float"), taps,
                                     writer.number(channels_), writer.ints({x_[1], x_[2]}),
                                     writer.ints(conv_.window.before), writer.real(kMaxUnevenTile));
    const Code call = call_of("winograd_output", "index", direct, writer.pointer(products_, "float"),
                              writer.number(product(threads)), writer.sizes(threads),
                              writer.ints({y_[1], y_[2]}), epilogue_code(writer, request_, conv_.epilogue));
    return writer.for_each(product(threads), call);
  }

  const Request& request_;
  const ir::Conv& conv_;
  const Shape& x_;
  const Shape& y_;
  const int64_t channels_;
  const int64_t filters_;
  const int64_t pixels_;
  const int64_t tiles_down_;
  const int64_t tiles_across_;
  const int64_t tiles_;
  const Location points_;
  const Location products_;
  const Location energies_;
};

NodeWork cudnn_convolution(const Request& request, const ir::Conv& conv) {
  const Convolution problem = convolution_for(request.input(0).shape, request.input(1).shape,
                                              request.node.type.shape, conv.window, request.may_round);
  const LibraryCall call = {
      .problem = problem, .a = Location::operand(0), .b = Location::operand(1), .result = Location::result()};
  NodeWork work = {"cudnn", {call}};
  add_epilogue_kernel(work, request, conv.epilogue);
  return work;
}

}  // namespace

Convolution convolution_for(const Shape& x, const Shape& weights, const Shape& result,
                            const ir::Window& window, bool may_round) {
  Convolution c = {x, weights, result, window.strides, window.dilations, window.before, may_round};
  if (c.strides.size() > 1) return c;
  for (Shape* shape : {&c.x, &c.weights, &c.result}) shape->insert(shape->begin() + 1, 1);
  for (Shape* steps : {&c.strides, &c.dilations}) steps->insert(steps->begin(), 1);
  c.padding.insert(c.padding.begin(), 0);
  return c;
}

NodeWork matmul(const Request& request) {
  const ir::Type& a = request.input(0);
  const ir::Epilogue& epilogue = *request.node.epilogue();
  Gemm gemm = {
      .has_bf16_factors = a.dtype == DType::kBFloat16, .bias = epilogue.bias, .residual = epilogue.residual};
  gemm.depth = a.shape.back();
  gemm.columns = request.node.type.shape.back();
  gemm.batch = request.input(1).size() / gemm.depth / gemm.columns;
  gemm.rows = a.size() / gemm.depth / gemm.batch;
  const LibraryCall call = {.problem = gemm,
                            .a = Location::operand(0),
                            .b = Location::operand(1),
                            .bias = bias_of(epilogue),
                            .residual = residual_of(epilogue),
                            .result = Location::result()};
  const uint32_t may_overwrite = residual_bit(epilogue);
  if (request.node.type.dtype != DType::kFloat32)
    return {
        .name = "direct", .actions = {plain_matmul(request, call, epilogue)}, .may_overwrite = may_overwrite};

  NodeWork work = {.name = "cublas", .actions = {call}, .may_overwrite = may_overwrite};
  ir::Epilogue rest;
  rest.bounds = epilogue.bounds;
  rest.activation = epilogue.activation;
  add_epilogue_kernel(work, request, rest);
  return work;
}

NodeWork convolution(const Request& request) {
  const auto& conv = request.node.get<ir::Conv>();
  if (conv.tile > 0) return WinogradConvolution(request).work();
  if (conv.filters_first) return cudnn_convolution(request, conv);
  return {.name = is_depthwise(request) ? "depthwise" : "direct",
          .actions = {plain_convolution(request, conv.epilogue)},
          .may_overwrite = residual_bit(conv.epilogue)};
}

KernelLaunch fallback_kernel(const Request& request, const LibraryCall& call) {
  if (request.node.op == Op::kWeightGradient) return plain_weight_gradient(request, call);
  const auto* gemm = std::get_if<Gemm>(&call.problem);
  if (gemm == nullptr) return plain_convolution(request, ir::Epilogue());
  return plain_matmul(request, call, {.bias = gemm->bias, .residual = gemm->residual});
}

NodeWork pool(const Request& request) {
  const auto& attrs = request.node.get<ir::Pool>();
  const int64_t lanes = lanes_for(request.node.type.shape.back());
  KernelWriter writer(request, "pool", {text::windows});
  // The kernels' PoolKind has the same order.
  const Code function = template_of("pool", static_cast<int>(attrs.kind), lanes);
  const Code call = call_of(function, "index", writer.input(0), writer.result(),
                            writer.sizes(shape_in_packs(request, lanes)), writer.axes(attrs.window));
  return {"pool", {writer.for_each(request.node.type.size() / lanes, call)}};
}

}  // namespace hr::cuda
