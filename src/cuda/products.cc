// Matrix products, convolutions and pools.
#include <algorithm>

#include "base/element.h"
#include "base/memory.h"
#include "cuda/kernel_writer.h"
#include "plan/winograd_weights.h"

namespace hr::cuda {
namespace {

using ir::Op;

constexpr Location kFirst = {Location::kOperand, 0}, kSecond = {Location::kOperand, 1},
                   kResult = {Location::kResult};

Location bias_of(const ir::Epilogue& epilogue) {
  return epilogue.bias ? Location{Location::kOperand, 2} : Location();
}

Location residual_of(const ir::Epilogue& epilogue) {
  return epilogue.residual ? Location{Location::kOperand, static_cast<int64_t>(epilogue.residual_operand())}
                           : Location();
}

Code finish_of(KernelWriter& writer, const Request& request, const ir::Epilogue& epilogue,
               Location result = kResult) {
  const Code type = join("const ", type_of(request.node.type.dtype));
  return join("epilogue_of<", listed(epilogue.bias, epilogue.residual), ">(",
              listed(writer.pointer(bias_of(epilogue), type), writer.pointer(residual_of(epilogue), type),
                     writer.pointer(result, type_of(request.node.type.dtype))),
              ", [&](auto x) { return ", activated(writer, "x", epilogue.bounds, epilogue.activation),
              "; })");
}

// Adds a pass for the part of an epilogue that a library has left undone.
void finish_in_place(Recipe& recipe, const Request& request, const ir::Epilogue& rest) {
  if (!rest.bias && !rest.residual && rest.is_linear()) return;
  const int64_t size = request.node.type.size(), columns = request.node.type.shape.back(),
                lanes = lanes_for(columns);
  KernelWriter writer(request, "epilogue", {text::windows});
  recipe.actions.emplace_back(writer.for_each(
      size / lanes,
      join("finish_in_place<", lanes, ">(index, ",
           listed(writer.sizes({size / columns, columns / lanes}), finish_of(writer, request, rest)), ")")));
}

// The sizes and axes of a thread's window.
Code window_of(KernelWriter& writer, const Request& request, const ir::Window& w, int64_t lanes) {
  Shape packs = request.node.type.shape;
  packs.back() /= lanes;
  return listed(writer.sizes(packs), writer.axes(w));
}

bool is_depthwise(const Request& request) {
  const int64_t groups = request.node.get<ir::Conv>().groups;
  return groups == request.input(0).shape.back() && groups == request.node.type.shape.back();
}

KernelLaunch plain_convolution(const Request& request, const ir::Epilogue& epilogue) {
  const auto& conv = request.node.get<ir::Conv>();
  const ir::Type& type = request.node.type;
  const int64_t channels = request.input(0).shape.back(), filters = type.shape.back(),
                group = filters / conv.groups;
  const int64_t lanes = conv.filters_first ? 1 : lanes_for(is_depthwise(request) ? channels : group);
  KernelWriter writer(request, "convolve", {text::windows});
  const Code arguments = listed(
      writer.input(0), writer.input(1), window_of(writer, request, conv.window, lanes),
      writer.number(channels), writer.number(channels / conv.groups), writer.divisor(group),
      writer.ints(conv.filters_first ? Shape{1, request.input(1).size() / filters} : Shape{filters, 1}),
      finish_of(writer, request, epilogue));
  return writer.for_each(type.size() / lanes,
                         join("convolve<", listed(type_of(type.dtype), lanes, is_depthwise(request)),
                              ">(index, ", arguments, ")"));
}

KernelLaunch plain_product(const Request& request, const LibraryCall& call, const ir::Epilogue& epilogue) {
  const auto& p = std::get<Product>(call.problem);
  const int64_t lanes = lanes_for(p.columns);
  KernelWriter writer(request, "matmul", {text::windows});
  const Code arguments = listed(writer.pointer(call.a, type_of(request.input(0).dtype)), writer.input(1),
                                writer.sizes({p.batch, p.rows, p.columns / lanes}), writer.number(p.depth),
                                finish_of(writer, request, epilogue, call.result));
  return writer.for_each(
      p.batch * p.rows * p.columns / lanes,
      join("matmul<", listed(type_of(request.node.type.dtype), lanes), ">(index, ", arguments, ")"));
}

Recipe winograd(const Request& request, const ir::Conv& conv) {
  constexpr int64_t kPoints = 36;
  const Shape &x = request.input(0).shape, &y = request.node.type.shape;
  const int64_t down = ceil_div(y[1], 4), across = ceil_div(y[2], 4), tiles = y[0] * down * across;
  const auto bytes = [&](int64_t channels) {
    return round_up(kPoints * tiles * channels * 4, kDeviceAlignment);
  };
  const Location points = {Location::kScratch, 0}, products = {Location::kScratch, bytes(x[3])};
  const Location energies = {Location::kScratch, bytes(x[3]) + bytes(y[3])};
  const int64_t pixels = x[0] * x[1] * x[2];

  KernelWriter measure(request, "pixel_energies", {text::windows, text::winograd});
  const Code to_energies = listed(measure.input(0), measure.number(x[3]), measure.pointer(energies, "float"));

  KernelWriter in(request, "winograd_input", {text::windows, text::winograd});
  const Code to_points =
      listed(in.input(0), in.pointer(points, "float"), in.number(tiles * x[3]),
             in.sizes({y[0], down, across, x[3]}), in.ints({x[1], x[2]}), in.ints(conv.window.before));
  KernelWriter out(request, "winograd_output", {text::windows, text::winograd});
  const Code plain = listed(out.input(0), out.pointer(energies, "float"),
                            join(out.input(1), " + ", out.number(kPoints * x[3] * y[3])), out.number(x[3]),
                            out.ints({x[1], x[2]}), out.ints(conv.window.before), out.real(kMostUnevenTile));
  const Code from_points = listed(join("PlainOperands{", plain, "}"), out.pointer(products, "float"),
                                  out.number(tiles * y[3]), out.sizes({y[0], down, across, y[3]}),
                                  out.ints({y[1], y[2]}), finish_of(out, request, conv.epilogue));
  return {"winograd",
          {measure.for_each(pixels, join("pixel_energy(index, ", to_energies, ")")),
           in.for_each(tiles * x[3], join("winograd_input(index, ", to_points, ")")),
           LibraryCall{Product{kPoints, tiles, y[3], x[3]}, points, kSecond, {}, {}, products},
           out.for_each(tiles * y[3], join("winograd_output(index, ", from_points, ")"))},
          bytes(x[3]) + bytes(y[3]) + pixels * int64_t{sizeof(float)},
          residual_bit(conv.epilogue)};
}

Recipe library_convolution(const Request& request, const ir::Conv& conv) {
  const Convolution c = convolution_for(request.input(0).shape, request.input(1).shape,
                                        request.node.type.shape, conv.window, request.may_round);
  Recipe recipe = {"cudnn", {LibraryCall{c, kFirst, kSecond, {}, {}, kResult}}};
  finish_in_place(recipe, request, conv.epilogue);
  return recipe;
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

Recipe matmul(const Request& request) {
  const ir::Type &a = request.input(0), &b = request.input(1), &type = request.node.type;
  const int64_t depth = a.shape.back(), columns = type.shape.back(), batch = b.size() / depth / columns,
                rows = a.size() / depth / batch;
  const ir::Epilogue& epilogue = *request.node.epilogue();
  const bool relu = epilogue.bounds.low == 0 && epilogue.bounds.high == INFINITY;
  const Product product = {batch, rows, columns, depth, a.dtype, epilogue.bias, epilogue.residual, relu};
  const LibraryCall call = {product, kFirst, kSecond, bias_of(epilogue), residual_of(epilogue), kResult};
  if (type.dtype != DType::kFloat32)
    return {"direct", {plain_product(request, call, epilogue)}, 0, residual_bit(epilogue)};
  Recipe recipe = {"cublas", {call}, 0, residual_bit(epilogue)};
  finish_in_place(recipe, request,
                  {false, false, relu ? ir::Bounds() : epilogue.bounds, epilogue.activation});
  return recipe;
}

Recipe convolution(const Request& request) {
  const auto& conv = request.node.get<ir::Conv>();
  if (conv.tile > 0) return winograd(request, conv);
  if (conv.filters_first) return library_convolution(request, conv);
  return {is_depthwise(request) ? "depthwise" : "direct",
          {plain_convolution(request, conv.epilogue)},
          0,
          residual_bit(conv.epilogue)};
}

KernelLaunch stand_in_for(const Request& request, const LibraryCall& call) {
  const auto* p = std::get_if<Product>(&call.problem);
  if (request.node.op == Op::kWeightGradient) return plain_weight_gradient(request, call);
  if (p == nullptr) return plain_convolution(request, {});
  return plain_product(request, call, {p->bias, p->residual, {p->relu ? 0 : -INFINITY, INFINITY}});
}

Recipe pool(const Request& request) {
  const auto& attrs = request.node.get<ir::Pool>();
  const int64_t lanes = lanes_for(request.node.type.shape.back());
  KernelWriter writer(request, "pool", {text::windows});
  const Code call =
      join("pool<", listed(static_cast<int>(attrs.kind), lanes), ">(index, ",
           listed(writer.input(0), writer.result(), window_of(writer, request, attrs.window, lanes)), ")");
  return {"pool", {writer.for_each(request.node.type.size() / lanes, call)}};
}

}  // namespace hr::cuda
