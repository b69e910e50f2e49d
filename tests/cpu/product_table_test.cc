// Walks the table of product kernels, so that a new row is tested without a word here. The operands are laid
// out from the row's own description, and are whole numbers, so that every format's sums are exact.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "base/element.h"
#include "base/shape.h"
#include "cpu/simd/simd.h"

namespace hr::cpu {
namespace {

struct TableCase {
  std::string_view why;
  // The depth counts values.
  int64_t rows, columns, depth;
  int64_t segments = 1;
  // The blocks at the start of each segment that the kernel must not read.
  int64_t skipped_blocks = 0;
  // Some kernels take a quicker path for small weights.
  double max_weight = 1000;
  // The weights are spread as trained ones are, so that only a few are large.
  bool is_bell_shaped = false;
};

class TableProblem {
 public:
  TableProblem(const ProductKernel& kernel, const TableCase& c)
      : kernel_(kernel),
        format_(traits(kernel.format)),
        case_(c),
        blocks_(ceil_div(c.depth, kernel.packing.block_size)),
        left_(draw(c.rows * c.segments * c.depth, format_.left, 1000)),
        right_(draw(c.segments * c.depth * c.columns, format_.right, c.max_weight, c.is_bell_shaped)),
        bias_(draw(c.columns, format_.sums, 1000)) {}

  // [row][column], with one column more that keeps its value.
  std::vector<double> expected() const {
    const int64_t depth = case_.segments * case_.depth;
    std::vector<double> result;
    for (int64_t row = 0; row < case_.rows; ++row) {
      for (int64_t column = 0; column < case_.columns; ++column) {
        double sum = bias_[column];
        for (int64_t k = 0; k < depth; ++k)
          sum += left_[row * depth + k] * right_[k * case_.columns + column];
        result.push_back(sum);
      }
      result.push_back(kUntouched);
    }
    return result;
  }

  std::vector<double> actual() const {
    const std::vector<std::byte> left = lay_out_left();
    const std::vector<const std::byte*> rows = list_rows(left.data());
    const std::vector<std::byte> weights = pack_right();
    const std::vector<std::byte> bias = as_sums(bias_);
    std::vector<double> result(case_.rows * (case_.columns + 1), kUntouched);
    std::vector<std::byte> out = as_sums(result);
    kernel_.multiply({.rows = rows.data(),
                      .row_count = case_.rows,
                      .segments = case_.segments,
                      .depth = blocks_,
                      .depth_offset = case_.skipped_blocks,
                      .weights = weights.data(),
                      .columns = case_.columns,
                      .out = out.data(),
                      .out_stride = case_.columns + 1,
                      .post_ops = PostOps{.bias = bias.data()}});
    convert(format_.sums, out.data(), DType::kFloat64, result.data(), std::ssize(result));
    return result;
  }

 private:
  static constexpr double kUntouched = 77;

  // A third of them are the two extremes, where a kernel would saturate.
  std::vector<double> draw(int64_t count, DType dtype, double limit, bool is_bell_shaped = false) {
    if (is_float(dtype)) limit = std::min(limit, 15.0);
    const auto low = static_cast<int>(std::max(range_of(dtype).first, -limit));
    const auto high = static_cast<int>(std::min(range_of(dtype).second, limit));
    const int margin = (high - low) / 4;
    std::uniform_int_distribution<int> distribution(low - margin, high + margin);
    std::vector<double> values(count);
    std::normal_distribution<double> bell(0, high / 4.0);
    for (double& value : values) {
      const int drawn = is_bell_shaped ? static_cast<int>(bell(random_)) : distribution(random_);
      value = std::clamp(drawn, low, high);
    }
    return values;
  }

  std::vector<std::byte> as_sums(const std::vector<double>& values) const {
    std::vector<std::byte> bytes(values.size() * size_of(format_.sums));
    convert(DType::kFloat64, values.data(), format_.sums, bytes.data(), std::ssize(values));
    return bytes;
  }

  int64_t segment_bytes() const {
    return (case_.skipped_blocks + blocks_) * kernel_.packing.left_block_bytes;
  }

  std::vector<std::byte> lay_out_left() const {
    const PanelLayout& layout = kernel_.packing;
    const int64_t skipped_bytes = case_.skipped_blocks * layout.left_block_bytes;
    const Store<double> store = storer<double>(format_.left);
    std::vector<std::byte> bytes(case_.rows * case_.segments * segment_bytes());
    for (int64_t segment = 0; segment < case_.rows * case_.segments; ++segment) {
      std::byte* const start = bytes.data() + segment * segment_bytes();
      std::fill_n(start, skipped_bytes, std::byte{0x41});
      for (int64_t k = 0; k < case_.depth; ++k) {
        std::byte* const block = start + skipped_bytes + k / layout.block_size * layout.left_block_bytes;
        store(block, k % layout.block_size, left_[segment * case_.depth + k]);
      }
    }
    return bytes;
  }

  std::vector<const std::byte*> list_rows(const std::byte* left) const {
    const int64_t tile_rows = kernel_.tile.rows;
    std::vector<const std::byte*> table(round_up(case_.rows, tile_rows) * case_.segments);
    for (int64_t row = 0; row < case_.rows; ++row) {
      for (int64_t segment = 0; segment < case_.segments; ++segment) {
        const int64_t entry = (row / tile_rows * case_.segments + segment) * tile_rows + row % tile_rows;
        table[entry] = left + (row * case_.segments + segment) * segment_bytes();
      }
    }
    return table;
  }

  std::vector<std::byte> pack_right() const {
    const PanelLayout& layout = kernel_.packing;
    const int64_t panel_bytes = kernel_.column_bytes(case_.segments, blocks_) * layout.width;
    const int64_t panel_depth = panel_bytes / (layout.width * layout.right_block_bytes);
    // The rows that sorting adds come first.
    const int64_t first_row = panel_depth - case_.segments * blocks_;
    const Store<double> store = storer<double>(format_.right);
    std::vector<std::byte> bytes(round_up(case_.columns, layout.width) * panel_depth *
                                 layout.right_block_bytes);
    for (int64_t k = 0; k < case_.segments * case_.depth; ++k) {
      const int64_t in_segment = k % case_.depth;
      const int64_t block_row = first_row + k / case_.depth * blocks_ + in_segment / layout.block_size;
      for (int64_t column = 0; column < case_.columns; ++column) {
        const int64_t panel = column / layout.width;
        const int64_t block = (panel * panel_depth + block_row) * layout.width + column % layout.width;
        store(bytes.data() + block * layout.right_block_bytes, in_segment % layout.block_size,
              right_[k * case_.columns + column]);
      }
    }
    for (size_t start = 0; start < bytes.size() && kernel_.sort_panel != nullptr; start += panel_bytes)
      kernel_.sort_panel(bytes.data() + start, case_.segments, blocks_);
    return bytes;
  }

  const ProductKernel& kernel_;
  const ir::ProductFormatTraits& format_;
  const TableCase case_;
  const int64_t blocks_;
  std::mt19937 random_ = std::mt19937(1);
  // [row][segment][depth] and [segment][depth][column]
  const std::vector<double> left_, right_;
  const std::vector<double> bias_;
};

std::vector<TableCase> cases_for(const ProductKernel& kernel) {
  const auto [rows, columns] = kernel.tile;
  const int64_t many_rows = kernel.min_rows + 2 * rows + 1;
  const int64_t block = kernel.packing.block_size;
  std::vector<TableCase> cases = {
      {"no depth leaves the bias", rows, columns, 0},
      {"the bias is added once over several slices", many_rows, columns + 3, 1101 * block - 1},
      {"many segments make one slice", many_rows, 2 * columns, 7 * block, 9},
      {"segments make several slices", rows + 1, columns, 101 * block, 9},
      {"a group starts inside its segments", many_rows, columns, 6 * block, 3, 5},
      {"small weights", many_rows, 2 * columns, 23 * block, 2, 0, 20},
      {"pairs of weights at the limit of int16", many_rows, columns, 40 * block, 1, 0, 32},
      {"pairs of weights just past it", many_rows, columns, 40 * block, 1, 0, 33},
      {"weights at the limit of int16", many_rows, columns, 40 * block, 1, 0, 64},
      {"weights just past it", many_rows, columns, 40 * block, 1, 0, 65},
      {"trained weights of 7 bits", many_rows, columns + 1, 131 * block, 2, 0, 90, true},
      {"trained weights of 8 bits", many_rows, columns + 1, 131 * block, 2, 0, 127, true},
  };
  for (int64_t m = 1; m <= rows + 1; ++m) {
    for (int64_t n = 1; n <= columns + 1; ++n)
      cases.push_back({"each shape of tile", m, n, (m + n) % 23 + 1});
  }
  return cases;
}

// Calls `visit(products, kernel)` for each row that this processor runs.
template <class Visit>
void for_each_table_row(const Visit& visit) {
  for (const Isa isa : kIsas) {
    const ProductLoops* products = product_loops(isa);
    if (products == nullptr) continue;
    for (const ProductKernel& kernel : products->kernels) {
      SCOPED_TRACE(testing::Message() << name_of(isa) << " " << kernel.name);
      if (processor_has(kernel.needs)) visit(*products, kernel);
    }
  }
}

TEST(ProductTable, EveryKernelGivesExactSums) {
  for_each_table_row([](const ProductLoops&, const ProductKernel& kernel) {
    for (const TableCase& c : cases_for(kernel)) {
      const TableProblem problem(kernel, c);
      ASSERT_EQ(problem.actual(), problem.expected()) << c.why << ": " << c.rows << " x " << c.columns;
    }
  });
}

// Weights are packed once, before the number of rows is known.
TEST(ProductTable, KernelsForManyRowsTakeTheWeightsOfTheGeneralOne) {
  for_each_table_row([](const ProductLoops& products, const ProductKernel& kernel) {
    EXPECT_EQ(kernel.tile.columns % kernel.packing.width, 0);
    const ProductKernel* general = find_product_kernel(products, kernel.format);
    ASSERT_NE(general, nullptr);
    const ProductKernel* chosen = find_product_kernel(products, kernel.format, kernel.min_rows);
    EXPECT_EQ(chosen->packing, general->packing);
  });
}

TEST(ProductTable, EveryTargetHasWhatTheBackEndCountsOn) {
  for (const Isa isa : kIsas) {
    const ProductLoops* products = product_loops(isa);
    if (products == nullptr) continue;
    SCOPED_TRACE(name_of(isa));
    const ProductKernel* floats = find_product_kernel(*products, ir::ProductFormat::kFloat32);
    ASSERT_NE(floats, nullptr);
    EXPECT_EQ(floats->tile.rows, kTileRows);
    EXPECT_EQ(floats->tile.columns, floats->packing.width);
    // Any integer product can fall back on it.
    EXPECT_NE(find_product_kernel(*products, ir::ProductFormat::kInt16), nullptr);
    const bool takes_bytes = find_product_kernel(*products, ir::ProductFormat::kUInt8Int8) != nullptr ||
                             find_product_kernel(*products, ir::ProductFormat::kSortedBytes) != nullptr;
    EXPECT_TRUE(takes_bytes);
  }
}

// The gradient of weights lays out its panels by the float32 row, but reads them with a loop of its own.
TEST(ProductTable, TheOuterProductReadsPanelsOfTheFloatKernelsWidth) {
  std::vector<float> panel(1024);
  std::iota(panel.begin(), panel.end(), 0.0F);
  const float first_pixel = 0;
  const float second_pixel = 1;
  const float* const pixels[] = {&first_pixel, &second_pixel};
  for (const Isa isa : kIsas) {
    const ProductLoops* products = product_loops(isa);
    if (products == nullptr) continue;
    // These pixels pick the first value of the panel's second row, which is that row's offset.
    float offset = 0;
    products->outer_product({.pixels = pixels,
                             .count = 2,
                             .first = 0,
                             .rows = 1,
                             .panel = panel.data(),
                             .columns = 1,
                             .out = &offset,
                             .out_stride = 1,
                             .accumulates = false});
    const ProductKernel* floats = find_product_kernel(*products, ir::ProductFormat::kFloat32);
    EXPECT_EQ(static_cast<int64_t>(offset), floats->packing.width) << name_of(isa);
  }
}

}  // namespace
}  // namespace hr::cpu
