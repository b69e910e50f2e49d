// Matrix products, convolutions and pools.
#include <algorithm>

#include "base/element.h"
#include "base/memory.h"
#include "cuda/kernel_writer.h"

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

uint32_t residual_bit(const ir::Epilogue& epilogue) {
  return epilogue.residual ? 1U << epilogue.residual_operand() : 0;
}

Code finish_of(KernelWriter& writer, const Request& request, const ir::Epilogue& epilogue) {
  const Code type = join("const ", type_of(request.node.type.dtype));
  return join("epilogue_of<", listed(epilogue.bias, epilogue.residual), ">(",
              listed(writer.pointer(bias_of(epilogue), type), writer.pointer(residual_of(epilogue), type),
                     writer.result()),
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

// The sizes and axes of a thread's window. The taps are written out, so that their loops unroll.
Code window_of(KernelWriter& writer, const Request& request, const ir::Window& w, int64_t lanes) {
  Shape packs = request.node.type.shape;
  packs.back() /= lanes;
  std::vector<Code> axes;
  for (size_t i = 0; i < w.taps.size(); ++i) {
    axes.push_back(
        join("{",
             listed(writer.number(request.input(0).shape[i + 1]),
                    w.taps[i] <= 7 ? join(w.taps[i]) : writer.number(w.taps[i]), writer.number(w.strides[i]),
                    writer.number(w.dilations[i]), writer.number(w.before[i]), writer.number(w.after[i])),
             "}"));
  }
  return listed(writer.sizes(packs), join("List<Axis, ", axes.size(), ">{{", listed(axes), "}}"));
}

Recipe direct_convolution(const Request& request, const ir::Conv& conv) {
  const ir::Type& type = request.node.type;
  const int64_t channels = request.input(0).shape.back(), depth = channels / conv.groups,
                group = type.shape.back() / conv.groups;
  const bool is_depthwise = depth == 1 && group == 1;
  const int64_t lanes = lanes_for(is_depthwise ? channels : group);
  KernelWriter writer(request, "convolve", {text::windows});
  const Code arguments =
      listed(writer.input(0), writer.input(1), window_of(writer, request, conv.window, lanes),
             writer.number(channels), writer.number(depth), writer.divisor(group),
             finish_of(writer, request, conv.epilogue));
  const Code call =
      join("convolve<", listed(type_of(type.dtype), lanes, is_depthwise), ">(index, ", arguments, ")");
  return {is_depthwise ? "depthwise" : "direct",
          {writer.for_each(type.size() / lanes, call)},
          0,
          residual_bit(conv.epilogue)};
}

Recipe winograd(const Request& request, const ir::Conv& conv) {
  constexpr int64_t kPoints = 36;
  const Shape &x = request.input(0).shape, &y = request.node.type.shape;
  const int64_t down = ceil_div(y[1], 4), across = ceil_div(y[2], 4), tiles = y[0] * down * across;
  const auto bytes = [&](int64_t channels) {
    return round_up(kPoints * tiles * channels * 4, kDeviceAlignment);
  };
  const Location points = {Location::kScratch, 0}, products = {Location::kScratch, bytes(x[3])};

  KernelWriter in(request, "winograd_input", {text::windows, text::winograd});
  const Code to_points =
      listed(in.input(0), in.pointer(points, "float"), in.number(tiles * x[3]),
             in.sizes({y[0], down, across, x[3]}), in.ints({x[1], x[2]}), in.ints(conv.window.before));
  KernelWriter out(request, "winograd_output", {text::windows, text::winograd});
  const Code from_points =
      listed(out.pointer(products, "float"), out.number(tiles * y[3]), out.sizes({y[0], down, across, y[3]}),
             out.ints({y[1], y[2]}), finish_of(out, request, conv.epilogue));
  return {"winograd",
          {in.for_each(tiles * x[3], join("winograd_input(index, ", to_points, ")")),
           LibraryCall{Product{kPoints, tiles, y[3], x[3]}, points, kSecond, {}, {}, products},
           out.for_each(tiles * y[3], join("winograd_output(index, ", from_points, ")"))},
          bytes(x[3]) + bytes(y[3]),
          residual_bit(conv.epilogue)};
}

Recipe library_convolution(const Request& request, const ir::Conv& conv) {
  Convolution c = {request.input(0).shape, request.input(1).shape, request.node.type.shape,
                   conv.window.strides,    conv.window.dilations,  conv.window.before,
                   request.may_round};
  if (c.strides.size() == 1) {
    for (Shape* shape : {&c.x, &c.weights, &c.result}) shape->insert(shape->begin() + 1, 1);
    for (Shape* steps : {&c.strides, &c.dilations}) steps->insert(steps->begin(), 1);
    c.padding.insert(c.padding.begin(), 0);
  }
  Recipe recipe = {"cudnn", {LibraryCall{c, kFirst, kSecond, {}, {}, kResult}}};
  finish_in_place(recipe, request, conv.epilogue);
  return recipe;
}

}  // namespace

Recipe matmul(const Request& request) {
  const ir::Type &a = request.input(0), &b = request.input(1), &type = request.node.type;
  const int64_t depth = a.shape.back(), columns = type.shape.back(), batch = b.size() / depth / columns,
                rows = a.size() / depth / batch;
  const ir::Epilogue& epilogue = *request.node.epilogue();
  if (type.dtype != DType::kFloat32) {
    const int64_t lanes = lanes_for(columns);
    KernelWriter writer(request, "matmul", {text::windows});
    const Code arguments =
        listed(writer.input(0), writer.input(1), writer.sizes({batch, rows, columns / lanes}),
               writer.number(depth), finish_of(writer, request, epilogue));
    const Code call = join("matmul<", listed(type_of(type.dtype), lanes), ">(index, ", arguments, ")");
    return {"direct", {writer.for_each(type.size() / lanes, call)}, 0, residual_bit(epilogue)};
  }
  const bool relu = epilogue.bounds.low == 0 && epilogue.bounds.high == INFINITY;
  const Product product = {batch, rows, columns, depth, a.dtype, epilogue.bias, epilogue.residual, relu};
  Recipe recipe = {"cublas",
                   {LibraryCall{product, kFirst, kSecond, bias_of(epilogue), residual_of(epilogue), kResult}},
                   0,
                   residual_bit(epilogue)};
  finish_in_place(recipe, request,
                  {false, false, relu ? ir::Bounds() : epilogue.bounds, epilogue.activation});
  return recipe;
}

Recipe convolution(const Request& request) {
  const auto& conv = request.node.get<ir::Conv>();
  return conv.tile > 0        ? winograd(request, conv)
         : conv.filters_first ? library_convolution(request, conv)
                              : direct_convolution(request, conv);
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
