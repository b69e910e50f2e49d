// Operations that only pick elements. They move the widest words that their runs allow.
#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "cuda/codegen/generators.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/strided_shape.h"

namespace hr::cuda {
namespace {

using ir::Op;

// What one thread moves.
struct Word {
  int64_t elements;
  std::string_view type;
};

// The widest, if every count and offset is a multiple of `common_factor` elements.
Word widest_word(const Request& request, int64_t common_factor) {
  constexpr int64_t kMaxBytes = 16;
  const auto element_bytes = static_cast<int64_t>(size_of(request.node.type.dtype));
  const int64_t elements = std::gcd(common_factor, kMaxBytes / element_bytes);
  return {elements, word_of(elements * element_bytes)};
}

std::string_view element_word(const Request& request) { return word_of(size_of(request.node.type.dtype)); }

// Through shared memory, so that both the reads and the writes are dense.
KernelLaunch tiled_transpose(const Request& request, const StridedShape& source, int64_t dense_axis,
                             int64_t offset) {
  constexpr int64_t kTileSide = 32;
  // The axis along which the source is dense becomes the last but one.
  Axes order = axis_range(0, std::ssize(source.shape));
  std::rotate(order.begin() + dense_axis, order.begin() + dense_axis + 1, order.end() - 1);
  const int64_t rows = source.shape[dense_axis];
  const int64_t columns = source.shape.back();
  Shape tiles = permute(source.shape, order);
  tiles[tiles.size() - 2] = ceil_div(rows, kTileSide);
  tiles.back() = ceil_div(columns, kTileSide);

  KernelWriter writer(request, "transpose", {text::movement});
  const std::string_view word = element_word(request);
  const Code x = join(writer.input(0, word), " + ", writer.number(offset));
  const Code x_strides = writer.ints(permute(source.strides[0], order));
  const Code y_strides = writer.ints(permute(dense_strides(source.shape), order));
  const Code call = call_of("transpose", x, writer.result(word), writer.sizes(tiles), x_strides, y_strides,
                            writer.number(rows), writer.number(columns));
  return writer.in_blocks(product(tiles), call);
}

KernelLaunch copy_words(const Request& request, Shape shape, Strides strides, int64_t offset) {
  const std::span<int64_t> outer_strides = std::span(strides).first(strides.size() - 1);
  int64_t common_factor = strides.back() == 1 ? std::gcd(shape.back(), offset) : 1;
  for (const int64_t stride : outer_strides) common_factor = std::gcd(common_factor, stride);
  const Word word = widest_word(request, common_factor);
  for (int64_t& stride : outer_strides) stride /= word.elements;
  shape.back() /= word.elements;

  KernelWriter writer(request, "copy");
  const Code at = call_of("locate", "index", writer.sizes(shape));
  const Code from =
      join(writer.number(offset / word.elements), " + ", call_of("offset_of", at, writer.ints(strides)));
  const Code body = join(writer.result(word.type), "[index] = ", writer.input(0, word.type), "[", from, "]");
  return writer.for_each(product(shape), body);
}

KernelLaunch copy_first_operand(const Request& request) {
  const int64_t size = request.node.type.size();
  const Word word = widest_word(request, size);
  KernelWriter writer(request, "copy");
  const Code body = join(writer.result(word.type), "[index] = ", writer.input(0, word.type), "[index]");
  return writer.for_each(size / word.elements, body);
}

// A function of the old element and the update.
Code scatter_combiner(Op combine, DType dtype) {
  Code result = "q";
  if (combine != Op::kCast) {
    const std::string_view wide = wide_type_of(dtype);
    result =
        converted(type_of(dtype), call_of(function_of(combine), converted(wide, "p"), converted(wide, "q")));
  }
  return join("[](auto p, auto q) { return ", result, "; }");
}

// kernels/movement.cuh explains the partitions.
KernelLaunch apply_updates(const Request& request) {
  constexpr int64_t kMaxPartitions = 256;
  const auto& attrs = request.node.get<ir::Scatter>();
  const Shape& x = request.node.type.shape;
  const Shape& indices = request.input(1).shape;
  const bool by_tuples = attrs.axis == ir::Scatter::kByTuples;
  const int64_t targets = by_tuples ? product(x, 0, indices.back()) : x[attrs.axis];
  const int64_t count = indices_per_thread(request);
  const int64_t lines = request.input(2).size() / count;
  const int64_t useful_partitions = std::min({targets, count / 4, kEnoughThreads / lines, kMaxPartitions});
  const auto partitions =
      static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(useful_partitions, 1)));

  KernelWriter writer(request, "scatter", {text::movement});
  const Code tensors = comma_list(writer.input(1), writer.input(2), writer.result());
  const Code combiner = scatter_combiner(attrs.combine, request.node.type.dtype);
  Code call;
  if (by_tuples) {
    const Shape limits(x.begin(), x.begin() + indices.back());
    call = call_of("scatter_nd", "index", tensors, writer.sizes({partitions, lines}), writer.ints(limits),
                   writer.number(count), writer.error_reporter(), combiner);
  } else {
    Shape threads = indices;
    threads[attrs.axis] = partitions;
    call = call_of(template_of("scatter_elements", attrs.axis), "index", tensors, writer.sizes(threads),
                   writer.ints(dense_strides(indices)), writer.ints(dense_strides(x)), writer.number(count),
                   writer.number(targets), writer.error_reporter(), combiner);
  }
  return writer.for_each(partitions * lines, call);
}

}  // namespace

NodeWork strided_copy(const Request& request) {
  constexpr int64_t kMinTiledSize = 8;
  const ir::StridedView view = strided_view_of(request.program, request.node);
  const StridedShape source = StridedShape{request.node.type.shape, {view.strides}}.coalesced();
  const Strides& strides = source.strides[0];

  const int64_t dense_axis = std::ranges::find(strides, 1) - strides.begin();
  const bool is_transposed = dense_axis < std::ssize(strides) - 1;
  if (is_transposed && std::min(source.shape[dense_axis], source.shape.back()) >= kMinTiledSize)
    return {"transpose", {tiled_transpose(request, source, dense_axis, view.offset)}};
  return {"copy", {copy_words(request, source.shape, strides, view.offset)}};
}

NodeWork pad(const Request& request) {
  const ir::Node& node = request.node;
  KernelWriter writer(request, "pad", {text::movement});
  const std::string_view word = element_word(request);
  const Code call = call_of("pad", "index", writer.input(0, word), writer.input(1, word), writer.result(word),
                            writer.sizes(node.type.shape), writer.ints(node.get<ir::Pads>().before),
                            writer.ints(request.input(0).shape));
  return {"pad", {writer.for_each(node.type.size(), call)}};
}

NodeWork concat(const Request& request) {
  constexpr size_t kMaxPartsPerKernel = 16;
  const ir::Type& type = request.node.type;
  const int64_t rows = product(type.shape, 0, request.node.get<ir::AlongAxis>().axis);
  std::vector<size_t> parts;
  int64_t common_factor = 0;
  for (size_t i = 0; i < request.node.inputs.size(); ++i) {
    if (request.input(i).size() > 0) parts.push_back(i);
    common_factor = std::gcd(common_factor, request.input(i).size() / rows);
  }
  const Word word = widest_word(request, common_factor);
  const int64_t row_stride = type.size() / rows / word.elements;

  NodeWork work = {"concat"};
  int64_t first_column = 0;
  for (size_t first = 0; first < parts.size(); first += kMaxPartsPerKernel) {
    KernelWriter writer(request, "concat", {text::movement});
    std::vector<Code> pointers;
    Shape widths;
    for (const size_t i :
         std::span(parts).subspan(first, std::min(kMaxPartsPerKernel, parts.size() - first))) {
      pointers.push_back(writer.input(i, word.type));
      widths.push_back(request.input(i).size() / rows / word.elements);
    }
    const int64_t width = std::reduce(widths.begin(), widths.end());
    const Code sources = list_of(join("const ", word.type, "*"), pointers);
    const Code y = join(writer.result(word.type), " + ", writer.number(first_column));
    const Code call = call_of("concat", "index", sources, writer.ints(widths), y, writer.sizes({rows, width}),
                              writer.number(row_stride));
    work.actions.emplace_back(writer.for_each(rows * width, call));
    first_column += width;
  }
  return work;
}

NodeWork gather(const Request& request) {
  const ir::Node& node = request.node;
  const Shape& x = request.input(0).shape;
  const bool by_tuples = node.op == Op::kGatherNd;
  const int64_t axis = node.get<ir::AlongAxis>().axis;
  const int64_t end_axis = axis + (by_tuples ? request.input(1).shape.back() : 1);
  const int64_t outer = product(x, 0, axis);
  const int64_t inner = product(x, end_axis, std::ssize(x));
  const int64_t picks = node.type.size() / outer / inner;
  const Word word = widest_word(request, inner);

  const char* function = by_tuples ? "gather_nd" : "gather";
  KernelWriter writer(request, function, {text::movement});
  const Code limits =
      by_tuples ? writer.ints(Shape(x.begin() + axis, x.begin() + end_axis)) : writer.number(x[axis]);
  const Code call =
      call_of(function, "index", writer.input(0, word.type), writer.input(1), writer.result(word.type),
              writer.sizes({outer, picks, inner / word.elements}), limits, writer.error_reporter());
  return {"gather", {writer.for_each(node.type.size() / word.elements, call)}};
}

NodeWork gather_elements(const Request& request) {
  const ir::Node& node = request.node;
  const Shape& x = request.input(0).shape;
  const int64_t axis = node.get<ir::AlongAxis>().axis;
  const std::string_view word = element_word(request);
  KernelWriter writer(request, "gather_elements", {text::movement});
  const Code call = call_of(template_of("gather_elements", axis), "index", writer.input(0, word),
                            writer.input(1), writer.result(word), writer.sizes(node.type.shape),
                            writer.ints(dense_strides(x)), writer.number(x[axis]), writer.error_reporter());
  return {"gather", {writer.for_each(node.type.size(), call)}};
}

NodeWork look_up(const Request& request) {
  const std::string_view byte = element_word(request);
  KernelWriter writer(request, "lookup", {text::movement});
  const Code call =
      call_of("look_up", "index", writer.input(0, byte), writer.input(1, byte), writer.result(byte));
  return {"lookup", {writer.for_each(request.node.type.size(), call)}};
}

int64_t indices_per_thread(const Request& scatter) {
  const Shape& indices = scatter.input(1).shape;
  const int64_t axis = scatter.node.get<ir::Scatter>().axis;
  return axis == ir::Scatter::kByTuples ? product(indices) / indices.back() : indices[axis];
}

NodeWork scatter(const Request& request) {
  return {.name = "scatter",
          .actions = {copy_first_operand(request), apply_updates(request)},
          .may_overwrite = kMayOverwriteFirst};
}

}  // namespace hr::cuda
