// Attention, a block of queries at a time, so that scores never leave the cache. A thread packs a head's
// keys and values once, and keeps them for that head's other blocks.
#include <cstring>

#include "cpu/family.h"
#include "cpu/walk.h"

namespace hr::cpu {
namespace {

using ir::Attention;

constexpr int64_t kMostRows = 8 * kTileRows;
// With fewer queries, as in a decoder, packing would cost more than it saves.
constexpr int64_t kFewestPackedRows = 4;

struct Params {
  // From a head's number to its start in each operand, and in the result.
  Walk q, k, v, bias, mask, out;
  int64_t bias_stride, mask_stride, out_stride;
  int64_t queries, depth, keys, width, blocks;
  bool is_packed;
  // In floats, after the scratch's first line.
  int64_t values_at, scores_at, score_stride;
};

std::optional<Kernel> compile(const Request& request) {
  if (request.node.op != ir::Op::kAttention) return std::nullopt;
  const auto& attrs = request.node.get<Attention>();
  const int64_t last = request.node.type.rank() - 1, panel = request.simd.panel_width;
  Shape scores = attrs.q.shape;
  scores.back() = attrs.k.shape.back();
  const auto strides_of = [&](size_t operand) {
    const bool is_given = operand < request.node.inputs.size();
    return is_given ? broadcast_strides(request.input(operand).shape, scores) : Strides(scores.size());
  };
  const Strides bias = strides_of(Attention::kBias), mask = strides_of(Attention::kMask);
  const Strides out = permute(dense_strides(request.node.type.shape), inverse(attrs.order));
  const auto by_head = [&](const Strides& strides) { return Walk(scores, strides, 0, last - 1); };
  Params p = {by_head(attrs.q.strides),
              by_head(attrs.k.strides),
              by_head(attrs.v.strides),
              by_head(bias),
              by_head(mask),
              by_head(out),
              bias[last - 1],
              mask[last - 1],
              out[last - 1],
              scores[last - 1],
              attrs.q.shape.back(),
              scores.back(),
              attrs.v.shape.back()};
  p.blocks = ceil_div(p.queries, kMostRows);
  p.is_packed = p.queries >= kFewestPackedRows || attrs.k.strides[last - 1] != 1;
  p.values_at = p.is_packed ? round_up(p.keys, panel) * p.depth : 0;
  p.scores_at = round_up(p.values_at + (p.is_packed ? round_up(p.width, panel) * p.keys : 0), 16);
  // Rows that are a multiple of 4 KiB apart would share a set of the cache.
  p.score_stride = round_up(p.keys, 32) + 16;
  return kernel_with(p, kAlignment + (p.scores_at + std::min(p.queries, kMostRows) * p.score_stride) *
                                         int64_t{sizeof(float)});
}

// As kPack does, for one matrix.
void pack(const Simd& simd, const float* x, const Attention::View& view, float* out) {
  const int64_t depth = view.shape.end()[-2], columns = view.shape.back(), down = view.strides.end()[-2],
                across = view.strides.back(), panel = simd.panel_width;
  for (int64_t first = 0; first < columns; first += panel, x += panel * across, out += panel * depth) {
    const int64_t count = std::min(panel, columns - first);
    if (count < panel) std::fill_n(out, panel * depth, 0.0F);
    if (down == 1 && across != 1) {
      simd.transpose(x, {depth, count, 1, across, panel}, out);
      continue;
    }
    for (int64_t row = 0; row < depth; ++row) {
      int64_t column = 0;
      for (; across == 1 && column + 16 <= count; column += 16)
        std::memcpy(out + row * panel + column, x + row * down + column, 16 * sizeof(float));
      for (; column < count; ++column) out[row * panel + column] = x[row * down + column * across];
    }
  }
}

void blend_values(const Job& job, const float* weights, const float* values, int64_t stride, float* out) {
  const auto& p = job.params<Params>();
  constexpr int64_t kTaps = 8;
  for (int64_t first = 0; first < p.keys; first += kTaps) {
    const int64_t count = std::min(kTaps, p.keys - first);
    const float* taps[kTaps];
    for (int64_t tap = 0; tap < count; ++tap) taps[tap] = values + (first + tap) * stride;
    job.simd.blend(taps, weights + first, count, p.width, first > 0, out);
  }
}

void run_block(const Job& job, int64_t head, int64_t first, int64_t rows, std::byte* scratch) {
  const auto& p = job.params<Params>();
  const auto& attrs = job.node.get<Attention>();
  const int64_t q_stride = attrs.q.strides.end()[-2];
  const float* const q = job.in(0) + attrs.q.offset + p.q.offset_of(head) + first * q_stride;
  const float* const k = job.in(1) + attrs.k.offset + p.k.offset_of(head);
  const float* const v = job.in(2) + attrs.v.offset + p.v.offset_of(head);
  float* const packed = reinterpret_cast<float*>(scratch + kAlignment);
  float* const scores = packed + p.scores_at;
  float* const out = job.out() + p.out.offset_of(head) + first * p.out_stride;
  const auto multiply = [&](const float* x, int64_t stride, int64_t depth, const float* weights,
                            int64_t columns, float* result, int64_t result_stride) {
    const float* table[kMostRows];
    for (int64_t row = 0; row < rows; ++row) table[row] = x + row * stride;
    job.simd.product_of(ir::Words::kFloats)({table,
                                             rows,
                                             1,
                                             depth,
                                             weights,
                                             columns,
                                             result,
                                             result_stride,
                                             {nullptr, nullptr, {}, ir::Op::kCast}});
  };

  if (p.is_packed && std::exchange(Job::held_in(scratch), head) != head)
    pack(job.simd, k, attrs.k, packed), pack(job.simd, v, attrs.v, packed + p.values_at);
  if (p.is_packed)
    multiply(q, q_stride, p.depth, packed, round_up(p.keys, std::min<int64_t>(job.simd.panel_width, 16)),
             scores, p.score_stride);
  for (int64_t row = 0; !p.is_packed && row < rows; ++row)
    job.simd.dots(q + row * q_stride, k, attrs.k.strides.back(), p.keys, p.depth,
                  scores + row * p.score_stride);

  ScoreBlock block = {scores,  rows,          p.score_stride, p.keys,       attrs.scale,
                      nullptr, p.bias_stride, nullptr,        p.mask_stride};
  if (job.inputs.size() > Attention::kBias)
    block.bias = job.in(Attention::kBias) + p.bias.offset_of(head) + first * p.bias_stride;
  if (job.inputs.size() > Attention::kMask)
    block.mask = job.in<uint8_t>(Attention::kMask) + p.mask.offset_of(head) + first * p.mask_stride;
  float factors[kMostRows];
  job.simd.attention_weights(block, factors);
  for (int64_t row = 0; row < rows; ++row) {
    const bool is_zeroed = attrs.zeroes_nans && std::isnan(factors[row]);
    if (is_zeroed) std::fill_n(scores + row * p.score_stride, p.keys, 0.0F);
    factors[row] = is_zeroed ? 0 : 1 / factors[row];
  }

  const auto weigh_values = [&] {
    if (p.is_packed)
      return multiply(scores, p.score_stride, p.keys, packed + p.values_at, p.width, out, p.out_stride);
    for (int64_t row = 0; row < rows; ++row)
      blend_values(job, scores + row * p.score_stride, v, attrs.v.strides.end()[-2],
                   out + row * p.out_stride);
  };
  weigh_values();
  if (job.simd.scale_rows(out, rows, p.out_stride, p.width, factors)) return;
  // Dividing last is less work, but the sum of huge values can overflow where their mean does not.
  job.simd.scale_rows(scores, rows, p.score_stride, p.keys, factors);
  weigh_values();
}

void launch(const Job& job) {
  const auto& p = job.params<Params>();
  const int64_t tiles = ceil_div(p.queries, kTileRows), tasks = p.q.size() * p.blocks;
  const auto start_of = [&](int64_t block) {
    return std::min(p.queries, tiles * block / p.blocks * kTileRows);
  };
  job.clear_held();
  job.for_ranges(tasks, p.queries / p.blocks * p.keys * (p.depth + p.width + 16) / 8,
                 [&](int64_t begin, int64_t end, std::byte* scratch) {
                   for (int64_t task = begin; task < end; ++task)
                     run_block(job, task / p.blocks, start_of(task % p.blocks),
                               start_of(task % p.blocks + 1) - start_of(task % p.blocks), scratch);
                 });
}

}  // namespace

const Family kAttention = {"attention", compile, launch};

}  // namespace hr::cpu
