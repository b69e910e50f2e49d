// Attention, a block of queries at a time, so that scores never leave the cache. A thread packs a head's
// keys and values once, and keeps them for that head's other blocks.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels/family.h"
#include "cpu/kernels/strided_layout.h"

namespace hr::cpu {
namespace {

constexpr int64_t kMaxBlockQueries = 8 * kTileRows;

struct AttentionParams {
  // From a head's number to its start in each operand, and in the result.
  StridedLayout q, k, v, bias, mask, out;
  // From one query's row to the next.
  int64_t bias_stride, mask_stride, out_stride;
  int64_t queries, depth, keys, value_width;
  // For each head.
  int64_t blocks;
  bool is_packed;
  // In floats. The scratch holds its key, the packed keys, the packed values and the scores.
  int64_t values_offset, scores_offset, score_stride;
};

// Of the last two axes, which are a head's matrix.
int64_t row_stride_of(const Strides& strides) { return strides[strides.size() - 2]; }

std::optional<Kernel> compile_attention(const KernelRequest& request) {
  if (request.node.op != ir::Op::kAttention) return std::nullopt;
  const auto& attrs = request.node.get<ir::Attention>();
  const int64_t batch_rank = request.node.type.rank() - 2;
  Shape scores = attrs.q.shape;
  scores.back() = attrs.k.shape.back();
  const auto strides_of = [&](size_t operand) {
    const bool is_given = operand < request.node.inputs.size();
    return is_given ? broadcast_strides(request.input(operand).shape, scores) : Strides(scores.size());
  };
  const Strides bias = strides_of(ir::Attention::kBias);
  const Strides mask = strides_of(ir::Attention::kMask);
  const Strides out = permute(dense_strides(request.node.type.shape), inverse(attrs.order));
  const auto by_head = [&](const Strides& strides) { return StridedLayout(scores, strides, 0, batch_rank); };
  AttentionParams p = {.q = by_head(attrs.q.strides),
                       .k = by_head(attrs.k.strides),
                       .v = by_head(attrs.v.strides),
                       .bias = by_head(bias),
                       .mask = by_head(mask),
                       .out = by_head(out),
                       .bias_stride = row_stride_of(bias),
                       .mask_stride = row_stride_of(mask),
                       .out_stride = row_stride_of(out),
                       .queries = scores[batch_rank],
                       .depth = attrs.q.shape.back(),
                       .keys = scores.back(),
                       .value_width = attrs.v.shape.back()};
  p.blocks = ceil_div(p.queries, kMaxBlockQueries);

  // With fewer queries, as in a decoder, packing would cost more than it saves.
  constexpr int64_t kMinPackedQueries = 4;
  const bool is_each_key_one_run = row_stride_of(attrs.k.strides) == 1;
  p.is_packed = p.queries >= kMinPackedQueries || !is_each_key_one_run;
  if (p.is_packed) {
    const int64_t panel_width = request.simd.float_product.packing.width;
    p.values_offset = round_up(p.keys, panel_width) * p.depth;
    p.scores_offset = round_up(p.values_offset + round_up(p.value_width, panel_width) * p.keys, kLineFloats);
  }
  // Rows that are a multiple of 4 KiB apart would share a set of the cache.
  p.score_stride = round_up(p.keys, 2 * kLineFloats) + kLineFloats;
  const int64_t floats = p.scores_offset + std::min(p.queries, kMaxBlockQueries) * p.score_stride;
  return kernel_with(p, ScratchKey::kBytes + floats * kFloatBytes);
}

// Packs one head's matrix for the float32 product kernel, as kPack would.
void pack_head(const Simd& simd, const float* matrix, const ir::Attention::View& view, float* packed) {
  const int64_t depth = view.shape[view.shape.size() - 2];
  const int64_t columns = view.shape.back();
  const int64_t row_stride = row_stride_of(view.strides);
  const int64_t column_stride = view.strides.back();
  const int64_t width = simd.float_product.packing.width;
  for (int64_t first = 0; first < columns; first += width) {
    const float* const source = matrix + first * column_stride;
    float* const panel = packed + first * depth;
    const int64_t count = std::min(width, columns - first);
    if (count < width) std::fill_n(panel, width * depth, 0.0F);
    if (row_stride == 1 && column_stride != 1) {
      simd.arrays.transpose(source, {depth, count, row_stride, column_stride, width}, panel);
      continue;
    }
    for (int64_t row = 0; row < depth; ++row) {
      const float* const from = source + row * row_stride;
      float* const to = panel + row * width;
      int64_t column = 0;
      // A copy of a fixed size needs no call.
      for (; column_stride == 1 && column + kLineFloats <= count; column += kLineFloats)
        std::memcpy(to + column, from + column, kLineFloats * sizeof(float));
      for (; column < count; ++column) to[column] = from[column * column_stride];
    }
  }
}

// Some queries of one head.
class QueryBlock {
 public:
  QueryBlock(const KernelJob& job, int64_t head, int64_t first_query, int64_t rows, std::byte* scratch)
      : job_(job),
        p_(job.params<AttentionParams>()),
        attrs_(job.node.get<ir::Attention>()),
        head_(head),
        first_query_(first_query),
        rows_(rows),
        scratch_(scratch),
        keys_(job.in(1) + attrs_.k.offset + p_.k.offset_of(head)),
        values_(job.in(2) + attrs_.v.offset + p_.v.offset_of(head)),
        packed_keys_(reinterpret_cast<float*>(scratch + ScratchKey::kBytes)),
        packed_values_(packed_keys_ + p_.values_offset),
        scores_(packed_keys_ + p_.scores_offset),
        out_(job.out() + p_.out.offset_of(head) + first_query * p_.out_stride) {}

  void run() const {
    if (p_.is_packed && ScratchKey::get(scratch_) != head_) {
      pack_head(job_.simd, keys_, attrs_.k, packed_keys_);
      pack_head(job_.simd, values_, attrs_.v, packed_values_);
      ScratchKey::set(scratch_, head_);
    }
    multiply_by_keys();
    float factors[kMaxBlockQueries];
    make_weights(factors);
    multiply_by_values();
    const bool is_finite = job_.simd.arrays.scale_rows(out_, rows_, p_.out_stride, p_.value_width, factors);
    if (is_finite) return;
    // Dividing last is less work, but the sum of huge values can overflow where their mean does not.
    job_.simd.arrays.scale_rows(scores_, rows_, p_.score_stride, p_.keys, factors);
    multiply_by_values();
  }

 private:
  // Runs `block` on the rows of `x`.
  void multiply(const float* x, int64_t stride, ProductBlock block) const {
    const std::byte* table[kMaxBlockQueries];
    for (int64_t row = 0; row < rows_; ++row) table[row] = bytes_of(x + row * stride);
    block.rows = table;
    block.row_count = rows_;
    job_.simd.float_product.multiply(block);
  }

  void multiply_by_keys() const {
    const int64_t stride = row_stride_of(attrs_.q.strides);
    const float* const queries = job_.in(0) + attrs_.q.offset + p_.q.offset_of(head_) + first_query_ * stride;
    if (p_.is_packed) {
      // The scores have room for whole vectors, which spares the kernel its masks.
      const int64_t columns = round_up(p_.keys, std::min(job_.simd.float_product.packing.width, kLineFloats));
      multiply(queries, stride,
               {.depth = p_.depth,
                .weights = bytes_of(packed_keys_),
                .columns = columns,
                .out = scores_,
                .out_stride = p_.score_stride});
      return;
    }
    for (int64_t row = 0; row < rows_; ++row) {
      job_.simd.arrays.dot_products(queries + row * stride, keys_, attrs_.k.strides.back(), p_.keys, p_.depth,
                                    scores_ + row * p_.score_stride);
    }
  }

  // Turns the products into softmax weights, and gives the factor that makes each row of them add up to 1.
  void make_weights(float* factors) const {
    ScoreBlock block = {.scores = scores_,
                        .rows = rows_,
                        .stride = p_.score_stride,
                        .keys = p_.keys,
                        .scale = attrs_.scale,
                        .bias_stride = p_.bias_stride,
                        .mask_stride = p_.mask_stride};
    if (job_.inputs.size() > ir::Attention::kBias)
      block.bias = job_.in(ir::Attention::kBias) + p_.bias.offset_of(head_) + first_query_ * p_.bias_stride;
    if (job_.inputs.size() > ir::Attention::kMask) {
      block.mask =
          job_.in<uint8_t>(ir::Attention::kMask) + p_.mask.offset_of(head_) + first_query_ * p_.mask_stride;
    }
    float sums[kMaxBlockQueries];
    job_.simd.arrays.attention_weights(block, sums);
    for (int64_t row = 0; row < rows_; ++row) {
      const bool is_zeroed = attrs_.zeroes_nans && std::isnan(sums[row]);
      if (is_zeroed) std::fill_n(scores_ + row * p_.score_stride, p_.keys, 0.0F);
      factors[row] = is_zeroed ? 0 : 1 / sums[row];
    }
  }

  void multiply_by_values() const {
    if (p_.is_packed) {
      multiply(scores_, p_.score_stride,
               {.depth = p_.keys,
                .weights = bytes_of(packed_values_),
                .columns = p_.value_width,
                .out = out_,
                .out_stride = p_.out_stride});
      return;
    }
    for (int64_t row = 0; row < rows_; ++row)
      sum_values_in_place(scores_ + row * p_.score_stride, out_ + row * p_.out_stride);
  }

  void sum_values_in_place(const float* weights, float* out) const {
    constexpr int64_t kValuesAtOnce = 8;
    const int64_t stride = row_stride_of(attrs_.v.strides);
    for (int64_t first = 0; first < p_.keys; first += kValuesAtOnce) {
      const int64_t count = std::min(kValuesAtOnce, p_.keys - first);
      const float* values[kValuesAtOnce];
      for (int64_t i = 0; i < count; ++i) values[i] = values_ + (first + i) * stride;
      job_.simd.windows.weighted_sum(values, weights + first, count, p_.value_width,
                                     /*accumulates=*/first > 0, out);
    }
  }

  const KernelJob& job_;
  const AttentionParams& p_;
  const ir::Attention& attrs_;
  const int64_t head_, first_query_, rows_;
  std::byte* const scratch_;
  const float* const keys_;
  const float* const values_;
  float* const packed_keys_;
  float* const packed_values_;
  float* const scores_;
  float* const out_;
};

void launch_attention(const KernelJob& job) {
  const auto& p = job.params<AttentionParams>();
  const int64_t tiles = ceil_div(p.queries, kTileRows);
  const auto start_of = [&](int64_t block) {
    return std::min(p.queries, tiles * block / p.blocks * kTileRows);
  };
  // A score's exponential costs about 16 multiplications, and 8 of those cost as much as copying a float.
  const int64_t block_cost = p.queries / p.blocks * p.keys * (p.depth + p.value_width + 16) / 8;
  ScratchKey::clear_all(job);
  job.for_ranges(p.q.size() * p.blocks, block_cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = task % p.blocks;
      const int64_t first_query = start_of(block);
      QueryBlock(job, task / p.blocks, first_query, start_of(block + 1) - first_query, scratch).run();
    }
  });
}

}  // namespace

const Family kAttention = {"attention", compile_attention, launch_attention};

}  // namespace hr::cpu
