// Operations that only pick elements. They move the widest words that their runs allow.
#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/kernel_writer.h"

namespace hr::cuda {
namespace {

using ir::Op;

// How many elements make a word, if every count and offset is a multiple of `common`.
int64_t elements_in_word(const Request& request, int64_t common) {
  return std::gcd(common, static_cast<int64_t>(16 / size_of(request.node.type.dtype)));
}

std::string_view word_for(const Request& request, int64_t elements = 1) {
  return word_of(elements * size_of(request.node.type.dtype));
}

// Through shared memory, so that both the reads and the writes are dense.
KernelLaunch tiled_transpose(const Request& request, const Walk& walk, int64_t dense_axis, int64_t offset) {
  Axes order = axis_range(0, std::ssize(walk.shape));
  std::rotate(order.begin() + dense_axis, order.begin() + dense_axis + 1, order.end() - 1);
  Shape tiles = permute(walk.shape, order);
  const int64_t rows = tiles.end()[-2], columns = tiles.back();
  tiles.end()[-2] = ceil_div(rows, 32), tiles.back() = ceil_div(columns, 32);
  KernelWriter writer(request, "transpose", {text::movement});
  return writer.in_blocks(
      product(tiles), join("transpose(",
                           listed(join(writer.input(0, word_for(request)), " + ", writer.number(offset)),
                                  writer.result(word_for(request)), writer.sizes(tiles),
                                  writer.ints(permute(walk.strides[0], order)),
                                  writer.ints(permute(dense_strides(walk.shape), order)), writer.number(rows),
                                  writer.number(columns)),
                           ")"));
}

}  // namespace

Recipe strided_copy(const Request& request) {
  const ir::Node& node = request.node;
  const auto [offset, strides] = reading_of(request.program, node);
  Walk walk = Walk{node.type.shape, {strides}}.simplified();
  Strides& steps = walk.strides[0];

  const int64_t dense_axis = std::ranges::find(steps, 1) - steps.begin();
  if (dense_axis < std::ssize(steps) - 1 && std::min(walk.shape[dense_axis], walk.shape.back()) >= 8)
    return {"transpose", {tiled_transpose(request, walk, dense_axis, offset)}};

  int64_t common = steps.back() == 1 ? std::gcd(walk.shape.back(), offset) : 1;
  for (size_t axis = 0; axis + 1 < steps.size(); ++axis) common = std::gcd(common, steps[axis]);
  const int64_t elements = elements_in_word(request, common);
  for (size_t axis = 0; axis + 1 < steps.size(); ++axis) steps[axis] /= elements;
  walk.shape.back() /= elements;
  KernelWriter writer(request, "copy");
  const std::string_view word = word_for(request, elements);
  return {"copy",
          {writer.for_each(product(walk.shape),
                           join(writer.result(word), "[index] = ", writer.input(0, word), "[",
                                writer.number(offset / elements), " + offset_of(locate(index, ",
                                writer.sizes(walk.shape), "), ", writer.ints(steps), ")]"))}};
}

Recipe pad(const Request& request) {
  KernelWriter writer(request, "pad", {text::movement});
  const std::string_view word = word_for(request);
  const Code arguments =
      listed(writer.input(0, word), writer.input(1, word), writer.result(word),
             writer.sizes(request.node.type.shape), writer.ints(request.node.get<ir::Pads>().before),
             writer.ints(request.input(0).shape));
  return {"pad", {writer.for_each(request.node.type.size(), join("pad(index, ", arguments, ")"))}};
}

Recipe concat(const Request& request) {
  constexpr size_t kMostParts = 16;
  const ir::Type& type = request.node.type;
  const int64_t rows = product(type.shape, 0, request.node.get<ir::AlongAxis>().axis);
  std::vector<size_t> parts;
  int64_t common = 0;
  for (size_t i = 0; i < request.node.inputs.size(); ++i) {
    if (request.input(i).size() > 0) parts.push_back(i);
    common = std::gcd(common, request.input(i).size() / rows);
  }
  const int64_t elements = elements_in_word(request, common);
  const std::string_view word = word_for(request, elements);

  Recipe recipe = {"concat"};
  int64_t start = 0;
  for (size_t first = 0; first < parts.size(); first += kMostParts) {
    KernelWriter writer(request, "concat", {text::movement});
    std::vector<Code> pointers;
    Shape widths;
    for (const size_t i : std::span(parts).subspan(first, std::min(kMostParts, parts.size() - first))) {
      pointers.push_back(writer.input(i, word));
      widths.push_back(request.input(i).size() / rows / elements);
    }
    const int64_t width = std::reduce(widths.begin(), widths.end());
    const Code arguments =
        listed(join("List<const ", word, "*, ", pointers.size(), ">{{", listed(pointers), "}}"),
               writer.ints(widths), join(writer.result(word), " + ", writer.number(start)),
               writer.sizes({rows, width}), writer.number(type.size() / rows / elements));
    recipe.actions.emplace_back(writer.for_each(rows * width, join("concat(index, ", arguments, ")")));
    start += width;
  }
  return recipe;
}

Recipe gather(const Request& request) {
  const ir::Node& node = request.node;
  const Shape& x = request.input(0).shape;
  const int64_t axis = node.get<ir::AlongAxis>().axis;
  const int64_t depth = node.op == Op::kGatherNd ? request.input(1).shape.back() : 1;
  const int64_t outer = product(x, 0, axis), inner = product(x, axis + depth, std::ssize(x));
  const int64_t elements = node.op == Op::kGatherElements ? 1 : elements_in_word(request, inner);
  const std::string_view word = word_for(request, elements);

  KernelWriter writer(request, name_of(node.op), {text::movement});
  Code function(name_of(node.op)),
      arguments = listed(writer.input(0, word), writer.input(1), writer.result(word));
  if (node.op == Op::kGatherElements) {
    function += join("<", axis, ">");
    arguments = listed(arguments, writer.sizes(node.type.shape), writer.ints(dense_strides(x)));
  } else {
    arguments = listed(arguments, writer.sizes({outer, node.type.size() / outer / inner, inner / elements}));
  }
  const Code limits = node.op == Op::kGatherNd
                          ? writer.ints(Shape(x.begin() + axis, x.begin() + axis + depth))
                          : writer.number(x[axis]);
  return {"gather",
          {writer.for_each(node.type.size() / elements,
                           join(function, "(index, ", listed(arguments, limits, writer.reporter()), ")"))}};
}

int64_t indices_per_line(const Request& scatter) {
  const Shape& indices = scatter.input(1).shape;
  const auto axis = scatter.node.get<ir::Scatter>().axis;
  return axis == ir::Scatter::kByTuples ? product(indices) / indices.back() : indices[axis];
}

Recipe scatter(const Request& request) {
  constexpr int64_t kMostShares = 256;
  const auto& attrs = request.node.get<ir::Scatter>();
  const ir::Type& type = request.node.type;
  const Shape &x = type.shape, &indices = request.input(1).shape;
  const bool by_tuples = attrs.axis == ir::Scatter::kByTuples;
  const int64_t targets = by_tuples ? product(x, 0, indices.back()) : x[attrs.axis];
  const int64_t count = indices_per_line(request), lines = request.input(2).size() / count;
  const auto shares = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(
      std::clamp<int64_t>(std::min({targets, count / 4, kEnoughThreads / lines}), 1, kMostShares))));

  KernelWriter copy(request, "copy");
  const int64_t elements = elements_in_word(request, type.size());
  const Code copying = join(copy.result(word_for(request, elements)),
                            "[index] = ", copy.input(0, word_for(request, elements)), "[index]");

  KernelWriter writer(request, "scatter", {text::movement});
  const Code wide = join("convert<", wide_type_of(type.dtype), ">");
  const Code combined = attrs.combine == Op::kCast
                            ? "q"
                            : join("convert<", type_of(type.dtype), ">(op_", name_of(attrs.combine), "(",
                                   wide, "(p), ", wide, "(q)))");
  Code function = "scatter_nd", arguments = listed(writer.input(1), writer.input(2), writer.result());
  if (by_tuples) {
    arguments = listed(arguments, writer.sizes({shares, lines}),
                       writer.ints(Shape(x.begin(), x.begin() + indices.back())), writer.number(count));
  } else {
    Shape threads = indices;
    threads[attrs.axis] = shares, function = join("scatter_elements<", attrs.axis, ">");
    arguments = listed(arguments, writer.sizes(threads), writer.ints(dense_strides(indices)),
                       writer.ints(dense_strides(x)), writer.number(count), writer.number(targets));
  }
  const Code call = join(function, "(index, ", listed(arguments, writer.reporter()),
                         ", [](auto p, auto q) { return ", combined, "; })");
  return {"scatter",
          {copy.for_each(type.size() / elements, copying), writer.for_each(shares * lines, call)},
          0,
          1};
}

}  // namespace hr::cuda
