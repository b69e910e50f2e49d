// Products with weights that are quantised in blocks, gathers from them, and their packing.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

enum class BlockMethod : uint8_t {
  // Each task rounds its rows to int8, unless its thread still has them.
  kInt8,
  kFewFloatRows,
  // Each slice of a panel is dequantised into L1, for the float32 product kernel.
  kManyFloatRows,
};

// The size of such a slice.
constexpr int64_t kDequantisedBytes = 16 << 10;

struct BlockProductParams {
  // The kernel's place in the table.
  int64_t kernel;
  BlockMethod method;
  ir::PanelSizes sizes;
  int64_t rows, columns;
  // A task is a band of rows by a range of strips. A strip is a whole number of panels.
  int64_t strip_width, bands, ranges;

  int64_t strips() const { return ceil_div(columns, strip_width); }
  int64_t row_tiles() const { return ceil_div(rows, kTileRows); }
};

int64_t find_block_kernel(const BlockLoops& loops, ir::CodeFormat codes) {
  const auto found = std::ranges::find_if(loops.kernels, [&](const BlockKernel& kernel) {
    return kernel.codes == codes && processor_has(kernel.needs);
  });
  HR_ASSERT(found != loops.kernels.end());
  return found - loops.kernels.begin();
}

void cut_block_product(BlockProductParams& p, int64_t depth, int threads) {
  // In multiplications: about two microseconds, and about a twentieth of a second.
  constexpr double kMinTaskWork = 100e3;
  constexpr double kMaxTaskWork = 2e9;
  // Every thread that has a part of a band rounds all of its rows, which costs as much as about 40 columns. A
  // band with few rows would be bound by reading the weights.
  constexpr int64_t kColumnsPerThread = 384;
  constexpr int64_t kMinBandRows = 3 * kTileRows;
  const int64_t for_rounding = std::min<int64_t>(threads, ceil_div(threads * kColumnsPerThread, p.columns));
  p.bands = std::max(ceil_div(p.rows, kMaxBandRows), std::min(for_rounding, p.rows / kMinBandRows));
  // Threads then keep to their own rows.
  if (p.bands > threads) p.bands = std::min(round_up(p.bands, threads), p.row_tiles());

  const double work = static_cast<double>(p.rows * p.columns) * static_cast<double>(depth);
  const double for_threads = threads == 1 ? 1 : std::min(work / kMinTaskWork, 8.0 * threads);
  const auto tasks = static_cast<int64_t>(std::max({for_threads, work / kMaxTaskWork, 1.0}));
  const int64_t even_tasks = round_up(tasks, std::min<int64_t>(tasks, threads));
  p.ranges = std::min(ceil_div(even_tasks, p.bands), p.strips());
}

std::optional<Kernel> compile_block_product(const KernelRequest& request) {
  if (request.node.op != ir::Op::kBlockMatMul) return std::nullopt;
  const auto& attrs = request.node.get<ir::BlockMatMul>();
  const ir::BlockMatrix& matrix = attrs.weights.matrix;
  BlockProductParams p = {.kernel = find_block_kernel(request.simd.blocks, matrix.codes()),
                          .method = BlockMethod::kFewFloatRows,
                          .sizes = ir::PanelSizes(attrs.weights),
                          .rows = request.node.type.size() / matrix.rows,
                          .columns = matrix.rows,
                          .strip_width = attrs.weights.width};
  int64_t scratch_bytes = 0;
  if (attrs.allows_int8) {
    p.method = BlockMethod::kInt8;
    const int64_t groups = std::min(p.rows, kMaxBandRows) * p.sizes.groups;
    scratch_bytes = ScratchKey::kBytes + groups * int64_t{sizeof(Int8Group)};
  } else if (p.rows > kMaxFloatRows) {
    p.method = BlockMethod::kManyFloatRows;
    p.strip_width = request.simd.float_product.packing.width;
    HR_ASSERT(p.strip_width % attrs.weights.width == 0);
    // That kernel prefetches the slice after its own, which must not be one that another thread writes.
    scratch_bytes = 2 * kDequantisedBytes;
  }
  cut_block_product(p, matrix.depth, request.threads);
  return kernel_with(p, scratch_bytes, residual_bit(attrs.epilogue));
}

// What a task multiplies, with the left factor as floats.
BlockProduct block_product_of(const KernelJob& job, int64_t band, int64_t range) {
  const auto& p = job.params<BlockProductParams>();
  const ir::BlockPanels& layout = job.node.get<ir::BlockMatMul>().weights;
  const auto row_at = [&](int64_t i) { return std::min(p.rows, p.row_tiles() * i / p.bands * kTileRows); };
  const auto column_at = [&](int64_t i) {
    return std::min(p.columns, p.strips() * i / p.ranges * p.strip_width);
  };
  const int64_t row = row_at(band);
  const int64_t column = column_at(range);
  const int64_t offset = row * p.columns + column;
  return {.weights = {layout, p.sizes, job.in<std::byte>(1) + column / layout.width * p.sizes.panel_bytes},
          .left = job.in(0) + row * layout.matrix.depth,
          .rows = row_at(band + 1) - row,
          .columns = column_at(range + 1) - column,
          .out = job.out() + offset,
          .out_stride = p.columns,
          .post_ops = BoundEpilogue(job).post_ops(column, offset)};
}

// The second half of a gated task.
BlockProduct gated_by(BlockProduct gates, const KernelJob& job) {
  const int64_t offset = gates.weights.panels - job.in<std::byte>(1);
  gates.weights.panels = job.in<std::byte>(job.inputs.size() - 1) + offset;
  gates.post_ops = {};
  gates.is_gated = true;
  return gates;
}

const Int8Group* rounded_rows(const BlockLoops& loops, const BlockProduct& product, int64_t band,
                              std::byte* scratch) {
  auto* const groups = reinterpret_cast<Int8Group*>(scratch + ScratchKey::kBytes);
  if (ScratchKey::get(scratch) == band) return groups;
  const ir::PanelSizes& sizes = product.weights.sizes;
  const int64_t depth = product.weights.layout.matrix.depth;
  for (int64_t r = 0; r < product.rows; ++r)
    loops.quantise(static_cast<const float*>(product.left) + r * depth, depth, sizes.group_size,
                   groups + r * sizes.groups);
  ScratchKey::set(scratch, band);
  return groups;
}

// The strip of `product` that starts at `column`. `slice` is working memory.
void multiply_dequantised_strip(const BlockKernel& kernel, const ProductKernel& float_kernel,
                                const BlockProduct& product, int64_t column, float* slice) {
  const auto& [layout, sizes, panels] = product.weights;
  const int64_t depth = layout.matrix.depth;
  const int64_t strip_width = float_kernel.packing.width;
  const int64_t slice_depth = kDequantisedBytes / (strip_width * kFloatBytes);
  const auto at_column = [&](const void* row) {
    return row != nullptr ? static_cast<const float*>(row) + column : nullptr;
  };
  const std::byte* rows[kMaxBandRows];
  for (int64_t r = 0; r < product.rows; ++r) rows[r] = bytes_of(product.left) + r * depth * kFloatBytes;
  ProductBlock block = {.rows = rows,
                        .row_count = product.rows,
                        .weights = bytes_of(slice),
                        .columns = std::min(strip_width, product.columns - column),
                        .out = product.out + column,
                        .out_stride = product.out_stride,
                        .post_ops = {at_column(product.post_ops.bias), at_column(product.post_ops.residual)}};

  for (int64_t first = 0; first < depth; first += slice_depth) {
    const int64_t end = std::min(depth, first + slice_depth);
    for (int64_t i = 0; i < block.columns; i += layout.width) {
      const std::byte* panel = panels + (column + i) / layout.width * sizes.panel_bytes;
      kernel.dequantise({layout, sizes, panel}, first, end, slice + i, strip_width);
    }
    block.depth = end - first;
    block.depth_offset = first;
    if (end == depth) {
      block.post_ops.bounds = product.post_ops.bounds;
      block.post_ops.activation = product.post_ops.activation;
    }
    float_kernel.multiply(block);
    // The next slice goes on from these sums.
    block.post_ops = {.residual = block.out};
  }
}

void launch_block_product(const KernelJob& job) {
  const auto& p = job.params<BlockProductParams>();
  const BlockKernel& kernel = job.simd.blocks.kernels[p.kernel];
  if (p.method == BlockMethod::kInt8) ScratchKey::clear_all(job);
  job.for_each(p.bands * p.ranges, [&](int64_t task, std::byte* scratch) {
    const int64_t band = task / p.ranges;
    BlockProduct product = block_product_of(job, band, task % p.ranges);
    switch (p.method) {
      case BlockMethod::kInt8:
        product.left = rounded_rows(job.simd.blocks, product, band, scratch);
        kernel.multiply_int8(product);
        if (job.node.get<ir::BlockMatMul>().is_gated) kernel.multiply_int8(gated_by(product, job));
        return;
      case BlockMethod::kFewFloatRows: return kernel.multiply_floats(product);
      case BlockMethod::kManyFloatRows: break;
    }
    for (int64_t column = 0; column < product.columns; column += p.strip_width)
      multiply_dequantised_strip(kernel, job.simd.float_product, product, column,
                                 reinterpret_cast<float*>(scratch));
  });
}

std::optional<Kernel> compile_block_gather(const KernelRequest& request) {
  return plain_kernel_if(request.node.op == ir::Op::kBlockGather);
}

void launch_block_gather(const KernelJob& job) {
  constexpr int64_t kCostOfValue = 8;
  const auto& layout = job.node.get<ir::BlockPanels>();
  const int64_t depth = layout.matrix.depth;
  const ir::Operand& indices = job.inputs[1];
  const Load<int64_t> read_index = loader<int64_t>(indices.type->dtype);
  const auto row_of = [&](int64_t i) {
    return ir::checked_index(read_index(indices.data, i), layout.matrix.rows);
  };
  // The error then names the first bad index, whatever the threads do.
  for (int64_t i = 0; i < indices.type->size(); ++i) row_of(i);
  job.for_ranges(indices.type->size(), kCostOfValue * depth, [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t i = begin; i < end; ++i)
      ir::unpack_block_row(layout, job.in<std::byte>(0), row_of(i), job.out() + i * depth);
  });
}

std::optional<Kernel> compile_pack_blocks(const KernelRequest& request) {
  return plain_kernel_if(request.node.op == ir::Op::kPackBlocks);
}

void launch_pack_blocks(const KernelJob& job) {
  const Shape& shape = job.node.type.shape;
  job.for_ranges(shape[0], shape[1], [&](int64_t begin, int64_t end, std::byte*) {
    for (int64_t panel = begin; panel < end; ++panel)
      ir::pack_block_panel(job.node.get<ir::BlockPanels>(), job.inputs, panel, job.out<std::byte>());
  });
}

}  // namespace

const Family kBlockProduct = {"block_product", compile_block_product, launch_block_product};
const Family kBlockGather = {"block_gather", compile_block_gather, launch_block_gather};
const Family kPackBlocks = {"pack_blocks", compile_pack_blocks, launch_pack_blocks};

}  // namespace hr::cpu
