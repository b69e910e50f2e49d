// Lets convolutions read and write some of the channels of a wider image, so that a slice of the channels or
// a concatenation along them copies nothing. The parts of a concatenation become a chain: each link takes the
// image that the one before has left, and writes its own channels into it, in place.
#include <algorithm>
#include <utility>

#include "cpu/fusions.h"
#include "passes/rewrite.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Replacement;
using ir::Rewriter;
using ir::Value;

const ir::Conv* packed_conv(const ir::Node& node) {
  const auto* conv = node.attrs.get_if<ir::Conv>();
  return conv != nullptr && conv->packed_columns > 0 ? conv : nullptr;
}

// A value as some channels of another.
struct Channels {
  Value image;
  ir::ChannelRange range;
};

Channels channels_behind(const Rewriter& b, Value x) {
  const int64_t count = b.shape(x).back();
  const Channels all = {x, ir::ChannelRange{0, count}};
  const ir::Node* slice = b.made_by(Op::kSlice, x);
  if (slice == nullptr || slice->is_constant) return all;
  const auto& given = slice->get<ir::Region>();
  ir::Region plain = ir::whole(b.shape(slice->inputs[0]));
  plain.starts.back() = given.starts.back();
  plain.sizes.back() = count;
  if (given.starts != plain.starts || given.sizes != plain.sizes || given.steps != plain.steps) return all;
  return {slice->inputs[0], ir::ChannelRange{given.starts.back(), count}};
}

Replacement read_in_place(Rewriter& b, const ir::Node& node) {
  const ir::Conv* conv = packed_conv(node);
  if (conv == nullptr || conv->tile > 0) return std::nullopt;
  const Channels x = channels_behind(b, node.inputs[0]);
  // The kernels read words, and a row of taps that was packed as one run must still be one.
  const auto is_aligned = [&](int64_t channels) {
    return channels * size_of(b.dtype(x.image)) % sizeof(int32_t) == 0;
  };
  const bool merges_taps = conv->sorted_segments != 0 && conv->sorted_segments != product(conv->window.taps);
  if (x.image == node.inputs[0] || merges_taps || !is_aligned(x.range.first) ||
      !is_aligned(b.shape(x.image).back()))
    return std::nullopt;
  ir::Node reader = node;
  reader.inputs[0] = x.image;
  reader.attrs.get<ir::Conv>().input_channels = x.range;
  return b.emit(reader.op, std::move(reader.inputs), std::move(reader.attrs));
}

bool can_write_in_place(const Rewriter& b, Value part) {
  const ir::Conv* conv = packed_conv(b.node(part));
  return conv != nullptr && !conv->epilogue.residual && !conv->placement && b.used_once(part) &&
         !b.is_constant(part);
}

Replacement write_in_place(Rewriter& b, const ir::Node& concat) {
  const auto is_written = [&](Value part) { return can_write_in_place(b, part); };
  if (concat.get<ir::AlongAxis>().axis != concat.type.rank() - 1) return std::nullopt;
  // If most must be copied anyway, whole pixels at a time are quicker.
  int64_t written_channels = 0;
  for (const Value part : concat.inputs) written_channels += is_written(part) ? b.shape(part).back() : 0;
  if (4 * written_channels < concat.type.shape.back()) return std::nullopt;

  Value image;
  ir::Values copied;
  ir::Insertion insertion;
  int64_t first = 0;
  for (const Value part : concat.inputs) {
    if (is_written(part)) {
      ir::Node writer = b.node(part);
      writer.attrs.get<ir::Conv>().placement = {first, concat.type.shape.back(),
                                                /*has_image=*/static_cast<bool>(image)};
      if (image) writer.inputs.push_back(image);
      b.set_origin(writer.origin);
      image = b.emit(writer.op, std::move(writer.inputs), std::move(writer.attrs));
      b.absorb(image, b.node(part));
    } else if (b.shape(part).back() > 0) {
      const Channels source = channels_behind(b, part);
      copied.push_back(source.image);
      insertion.parts.push_back({source.range, first});
    }
    first += b.shape(part).back();
  }
  if (copied.empty()) return image;
  copied.insert(copied.begin(), image);
  b.set_origin(concat.origin);
  return b.emit(Op::kInsert, std::move(copied), std::move(insertion));
}

}  // namespace

ir::Program fuse_channel_moves(ir::Program program, const NodeFilter& is_own) {
  const auto has = [&](Op op) { return std::ranges::count(program.nodes, op, &ir::Node::op) > 0; };
  if (!has(Op::kConv) || !(has(Op::kSlice) || has(Op::kConcat))) return program;
  return ir::rewrite(std::move(program), [&](Rewriter& b, const ir::Node& node) -> Replacement {
    if (node.type.size() == 0) return std::nullopt;
    if (node.op == Op::kConv) return read_in_place(b, node);
    if (node.op == Op::kConcat && is_own(b.program(), node)) return write_in_place(b, node);
    return std::nullopt;
  });
}

}  // namespace hr::cpu
