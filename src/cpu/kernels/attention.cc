// Cuts attention into tasks: blocks of queries, or for a few queries over a long cache, tiles of keys.
#include <algorithm>

#include "cpu/kernels/attention_block.h"
#include "cpu/kernels/family.h"
#include "ir/builder.h"

namespace hr::cpu {
namespace {

AttentionParams describe_attention(const KernelRequest& request) {
  const auto& attrs = request.node.get<ir::Attention>();
  const int64_t rank = request.node.type.rank();
  const int64_t group_size = attrs.group_size();
  const auto shared = [&](const Strides& strides) {
    return AttentionLayout{StridedLayout(attrs.k.shape, strides, 0, rank - 2), 0, strides[rank - 2]};
  };
  const auto by_head = [&](Strides strides) {
    if (rank == 2) return shared(strides);
    const int64_t head_stride = strides[rank - 3];
    strides[rank - 3] *= group_size;
    AttentionLayout layout = shared(strides);
    layout.head_stride = head_stride;
    return layout;
  };
  const auto broadcast_if = [&](bool is_given, size_t operand) {
    if (!is_given) return AttentionLayout{};
    const Shape shape = ir::with_rank(request.input(operand).shape, rank);
    Strides strides = dense_strides(shape);
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
    return by_head(strides);
  };
  const bool has_borders = attrs.borders != ir::Attention::kNoBorders;
  return {.q = by_head(attrs.q.strides),
          .k = shared(attrs.k.strides),
          .v = shared(attrs.v.strides),
          .bias = broadcast_if(attrs.has_bias, ir::Attention::bias_operand()),
          .mask = broadcast_if(attrs.has_mask, attrs.mask_operand()),
          .borders = broadcast_if(has_borders, attrs.borders_operand()),
          .sink = broadcast_if(attrs.has_sink, attrs.sink_operand()),
          .out = by_head(permute(dense_strides(request.node.type.shape), inverse(attrs.order))),
          .group_size = group_size,
          .depth = attrs.q.shape.back(),
          .keys = attrs.k.shape.back(),
          .width = attrs.v.shape.back(),
          .border_count = has_borders ? request.input(attrs.borders_operand()).shape.back() : 0,
          .rows = attrs.q.shape[rank - 2] * group_size};
}

void cut_attention(AttentionParams& p, bool has_regions, int threads) {
  // A block packs all its keys, so a thinner one would spend too much on that.
  constexpr int64_t kMinBlockPasses = 3;
  const int64_t groups = p.k.groups.size();
  const int64_t passes = ceil_div(p.rows, SmallProduct::kMaxRows);
  const int64_t wanted_tasks = threads == 1 ? 1 : int64_t{4} * threads;
  p.blocks = ceil_div(p.rows, kMaxAttentionRows);
  // Whether regions can be skipped is known only for a whole row.
  p.shares_tiles = groups < wanted_tasks && p.blocks == 1 && p.tiles() > ceil_div(passes, 8) && !has_regions;
  if (!p.shares_tiles)
    p.blocks = std::max(p.blocks, std::min(ceil_div(wanted_tasks, groups), passes / kMinBlockPasses));
  p.max_block_rows = std::min(p.rows, ceil_div(passes, p.blocks) * SmallProduct::kMaxRows);
}

std::optional<Kernel> compile_attention(const KernelRequest& request) {
  if (request.node.op != ir::Op::kAttention) return std::nullopt;
  AttentionParams p = describe_attention(request);
  cut_attention(p, request.node.get<ir::Attention>().borders == ir::Attention::kRegions, request.threads);
  int64_t floats = lay_out_attention_scratch(p, request.simd.float_product.packing.width);
  if (p.shares_tiles) floats += ceil_div(p.k.groups.size() * p.tiles(), request.threads) * p.partial_floats();
  return kernel_with(p, floats * kFloatBytes);
}

// Of so many rows and keys, in floats copied.
int64_t attention_cost(const AttentionParams& p, int64_t rows, int64_t keys) {
  // A score's exponential costs about 16 multiplications, and 8 of those cost as much as copying a float.
  return keys * (rows * (p.depth + p.width + 16) / 8 + p.depth + p.width);
}

void share_blocks(const KernelJob& job) {
  const auto& p = job.params<AttentionParams>();
  const int64_t passes = ceil_div(p.rows, SmallProduct::kMaxRows);
  const auto start_of = [&](int64_t block) {
    return std::min(p.rows, passes * block / p.blocks * SmallProduct::kMaxRows);
  };
  ScratchKey::clear_all(job);
  const int64_t cost = attention_cost(p, p.max_block_rows, p.keys);
  job.for_ranges(p.k.groups.size() * p.blocks, cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = task % p.blocks;
      const int64_t first_row = start_of(block);
      AttentionBlock(job, task / p.blocks, first_row, start_of(block + 1) - first_row, scratch).run();
    }
  });
}

void share_tiles(const KernelJob& job) {
  const auto& p = job.params<AttentionParams>();
  const int64_t groups = p.k.groups.size();
  const int64_t tiles = p.tiles();
  // They are spread over all the threads' scratch, after each block's own two.
  const auto partial_of = [&](int64_t task) {
    auto* const scratch = reinterpret_cast<float*>(job.scratch_of(task % job.threads.count));
    return PartialAttention(
        p, scratch + p.partials_offset + (2 + task / job.threads.count) * p.partial_floats());
  };
  const int64_t tile_cost = attention_cost(p, p.rows, kTileKeys);
  job.for_ranges(groups * tiles, tile_cost, [&](int64_t task, int64_t end, std::byte* scratch) {
    while (task < end) {
      const int64_t group = task / tiles;
      const AttentionBlock block(job, group, 0, p.rows, scratch);
      for (; task < std::min(end, (group + 1) * tiles); ++task) {
        if (block.sees(task % tiles)) block.attend_to(task % tiles, partial_of(task));
      }
    }
  });
  job.for_ranges(groups, tiles * p.partial_floats(), [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t group = begin; group < end; ++group) {
      AttentionBlock block(job, group, 0, p.rows, scratch);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        if (block.sees(tile)) block.merge(partial_of(group * tiles + tile));
      }
      block.finish();
    }
  });
}

void launch_attention(const KernelJob& job) {
  if (job.params<AttentionParams>().shares_tiles) {
    share_tiles(job);
  } else {
    share_blocks(job);
  }
}

}  // namespace

const Family kAttention = {"attention", compile_attention, launch_attention};

}  // namespace hr::cpu
