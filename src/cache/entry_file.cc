#include "cache/entry_file.h"

#include "base/archive.h"
#include "base/dtype_traits.h"

namespace hr::cache {
namespace {

using archive::transfer;

/// The members of each struct that is not plain bytes.
struct Schema {
  // clang-format off
HR_MEMBERS(ir::Type, dtype, shape)
HR_MEMBERS(ir::Formula, instructions)
HR_MEMBERS(ir::Permutation, axes)
HR_MEMBERS(ir::Region, starts, steps, sizes)
HR_MEMBERS(ir::Pads, before, after)
HR_MEMBERS(ir::Insertion, parts)
HR_MEMBERS(ir::Reduction, kind, axes, widens)
HR_MEMBERS(ir::Window, taps, strides, dilations, before, after, output)
HR_MEMBERS(ir::Pool, kind, window)
HR_MEMBERS(ir::Conv, window, groups, epilogue, packed_columns, format, tile, filters_first, padding_value,
           sorted_segments, input_channels, placement)
HR_MEMBERS(ir::WeightGradient, window, groups)
HR_MEMBERS(ir::WindowGradient, window, image, is_max_pool)
HR_MEMBERS(ir::Attention::View, shape, strides, offset)
HR_MEMBERS(ir::Bottleneck, expansion, depthwise, projection)
HR_MEMBERS(ir::Attention, q, k, v, scale, cap, has_bias, has_mask, borders, has_sink, zeroes, order)
HR_MEMBERS(ir::Random, shape, normal, is_seeded, seed)
HR_MEMBERS(ir::Packing, order, batch_rank, groups, width, sorted_segments)
HR_MEMBERS(ir::Node, op, inputs, attrs, type, origin, is_constant, absorbed, side)
HR_MEMBERS(ir::Program, nodes, outputs)
HR_MEMBERS(Kernel, id, params, scratch_bytes, may_overwrite, on_device)
HR_MEMBERS(Step, result, kernel, waits_for_device)
HR_MEMBERS(Wave, borders)
HR_MEMBERS(DeviceCode, binaries, algorithms)
HR_MEMBERS(Plan, program, places, steps, waves, threads, arena, device_arena, most_operands, device_code, loaded)
HR_MEMBERS(lower::Entry, block, place, inputs)
HR_MEMBERS(lower::Exit, host, operands, carried, next)
HR_MEMBERS(CompiledStage, plan, exit, is_random, own_bytes, has_gradients, handle)
HR_MEMBERS(Entry, stage, pinned)
  // clang-format on
  // These belong to one process, so they are not stored.
  static void transfer_custom(trace::Handle&) {}
  static void transfer_custom(decltype(Plan::loaded)&) {}
};

struct Encoder : archive::Writer, Schema {
  int64_t smallest_file = 0;
  std::vector<ir::Literal> weights;

  using Schema::transfer_custom;
  void transfer_custom(ir::Literal& literal) {
    ir::Type type = {literal.tensor.dtype(), literal.tensor.shape()};
    transfer(*this, literal.key);
    transfer(*this, type);
    const bool is_inline = type.bytes() < smallest_file;
    count(is_inline ? 1 : 0);
    if (is_inline) {
      bytes(literal.tensor.data(), type.bytes());
    } else {
      weights.push_back(literal);
    }
  }
};

struct Decoder : archive::Reader, Schema {
  WeightStore* store = nullptr;

  using Schema::transfer_custom;
  void transfer_custom(ir::Literal& literal) {
    ir::Type type;
    transfer(*this, literal.key);
    transfer(*this, type);
    if (!kDTypeTable.contains(type.dtype)) fail<Error>("it is damaged");
    checked_size(type.shape);
    const bool is_inline = count(0) > 0;
    const char* data = is_inline ? take(type.bytes()) : nullptr;
    const std::optional<Tensor> known = store->find(literal.key, type);
    if (!known && data == nullptr) fail<Error>("one of its weights is missing or damaged");
    literal.tensor =
        known ? *known : store->add(literal.key, Tensor::view(type.dtype, type.shape, data).clone());
  }

  /// Checks the mark and the checksum, and gives the names of the weight files.
  std::vector<std::string> read_header() {
    if (!rest.starts_with(kEntryMark)) fail<Error>("it is not one of this version's entries");
    take(kEntryMark.size());
    Digest checksum;
    transfer(*this, checksum);
    if (checksum != digest_of(rest)) fail<Error>("it is damaged or cut off");
    std::vector<std::string> names;
    transfer(*this, names);
    return names;
  }
};

}  // namespace

Encoded encode(Entry entry, const Digest& content, int64_t smallest_file, const WeightName& name_of) {
  Encoder body;
  body.smallest_file = smallest_file;
  body.bytes(&content, sizeof(content));
  transfer(body, entry);

  // The names come before the body, but only encoding the body finds them.
  std::vector<std::string> names;
  for (const ir::Literal& weight : body.weights) names.push_back(name_of(weight.key));
  Encoder checked;
  transfer(checked, names);
  checked.written += body.written;

  Digest checksum = digest_of(checked.written);
  Encoder header;
  header.written = kEntryMark;
  transfer(header, checksum);
  return {header.written + checked.written, std::move(body.weights)};
}

Entry decode(std::string_view bytes, const Digest& content, WeightStore& store) {
  Decoder reader = {{bytes}, {}, &store};
  reader.read_header();
  Digest found;
  transfer(reader, found);
  if (found != content) fail<Error>("it holds another model's plan");
  Entry entry;
  transfer(reader, entry);
  return entry;
}

std::optional<std::vector<std::string>> weight_names_in(std::string_view bytes) {
  try {
    return Decoder{{bytes}}.read_header();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace hr::cache
