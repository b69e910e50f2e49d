// Ensembles of trees. Neither method branches on the data, and both combine a row's leaves in the order of
// the trees, so they give the same bits. ir/forest.h explains the tables.
#include "ir/forest.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/interrupt.h"
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

using ir::ForestOperand;

// ---- Walking, which serves any trees and any number of rows.

// Walkers take their steps together, so that the loads of one overlap those of the others. They are some rows
// in one tree, or one row in some trees.
constexpr int64_t kRowsInGroup = 16;
constexpr int64_t kTreesInGroup = 32;

template <class T>
class TreeWalk {
 public:
  using Key = ir::TreeKey<T>;

  TreeWalk(const KernelJob& job, std::byte* scratch)
      : attrs_(job.node.get<ir::Forest>()),
        trees_(ir::table_in<ir::Tree>(job.inputs[ForestOperand::kTrees])),
        columns_(ir::table_in<ir::TreeColumn>(job.inputs[ForestOperand::kColumns])),
        nodes_(job.in<ir::TreeNode<T>>(ForestOperand::kNodes)),
        leaves_(job.in<T>(ForestOperand::kLeaves)),
        features_(job.inputs[ForestOperand::kRows].type->shape[1]),
        x_(job.in<T>(ForestOperand::kRows)),
        out_(job.out<T>()),
        keys_(reinterpret_cast<Key*>(scratch)) {}

  void run(int64_t first_row, int64_t rows) const {
    std::fill_n(results_of(first_row), rows * attrs_.targets, ir::identity_of<T>(attrs_.combine));
    const int64_t groups = rows / kRowsInGroup;
    if (groups > 0) run_groups(first_row, groups);
    for (int64_t row = groups * kRowsInGroup; row < rows; ++row) run_row(first_row + row);
  }

 private:
  T* results_of(int64_t row) const { return out_ + row * attrs_.targets; }
  Key* keys_of(int64_t group) const { return keys_ + group * kRowsInGroup * (std::ssize(columns_) + 1); }

  // The keys are [columns, kRows].
  template <int64_t kRows>
  void fill_keys(int64_t first_row, Key* keys) const {
    const T* const x = x_ + first_row * features_;
    keys = std::fill_n(keys, kRows, 0);
    for (const ir::TreeColumn column : columns_) {
      for (int64_t row = 0; row < kRows; ++row) keys[row] = column.key_in(x + row * features_);
      keys += kRows;
    }
  }

  // Takes each walker from its root to its leaf.
  template <int64_t kRows, size_t kWalkers>
  void descend(std::array<uint32_t, kWalkers>& at, const Key* keys, uint32_t depth) const {
    // Each step leads to an earlier node, so the sum falls until all have arrived.
    uint64_t last_sum = 0;
    for (uint32_t step = 0; step < depth; ++step) {
      uint64_t sum = 0;
#pragma GCC unroll 8
      for (size_t i = 0; i < kWalkers; ++i) {
        const ir::TreeNode<T>& node = nodes_[at[i]];
        uint32_t next = node.step(keys[node.column * kRows + i % kRows]);
        // Without this g++ makes vectors of single loads, which takes twice as long.
        asm("" : "+r"(next));
        at[i] = next;
        sum += next;
      }
      if (sum == last_sum) return;
      last_sum = sum;
    }
  }

  // All rows take one tree at a time, which then stays in the cache.
  void run_groups(int64_t first_row, int64_t groups) const {
    for (int64_t group = 0; group < groups; ++group)
      fill_keys<kRowsInGroup>(first_row + group * kRowsInGroup, keys_of(group));
    for (const ir::Tree& tree : trees_) {
      poll_after(groups * kRowsInGroup * (tree.depth + tree.targets));
      const int64_t share = &tree == &trees_.back() ? 0 : ((&tree)[1].root - tree.root) / groups;
      for (int64_t group = 0; group < groups; ++group) {
        prefetch_if_few(nodes_ + tree.root + group * share, share);
        std::array<uint32_t, kRowsInGroup> at;
        at.fill(tree.root);
        descend<kRowsInGroup>(at, keys_of(group), tree.depth);
        combine_leaves(tree, at, results_of(first_row + group * kRowsInGroup));
      }
    }
  }

  // Each group fetches a share of the next tree, unless there are too few rows to need most of it.
  static void prefetch_if_few(const ir::TreeNode<T>* nodes, int64_t count) {
    constexpr int64_t kNodesInLine = 64 / sizeof(ir::TreeNode<T>);
    if (count > 16 * kRowsInGroup) return;
    for (int64_t i = 0; i < count; i += kNodesInLine) __builtin_prefetch(nodes + i, 0, 2);
  }

  void run_row(int64_t row) const {
    poll_after(attrs_.steps + attrs_.targets);
    fill_keys<1>(row, keys_);
    for (int64_t first = 0; first < std::ssize(trees_); first += kTreesInGroup) {
      const int64_t count = std::min(kTreesInGroup, std::ssize(trees_) - first);
      // Node 0 is a leaf, where spare walkers wait.
      std::array<uint32_t, kTreesInGroup> at = {};
      uint32_t depth = 0;
      for (int64_t i = 0; i < count; ++i) {
        at[i] = trees_[first + i].root;
        depth = std::max(depth, trees_[first + i].depth);
      }
      descend<1>(at, keys_, depth);
      combine_trees(trees_.subspan(first, count), at, results_of(row));
    }
  }

  void combine_trees(std::span<const ir::Tree> trees, std::span<const uint32_t> reached, T* results) const {
    if (attrs_.combine != ir::Forest::kSum || attrs_.targets > 1) {
      for (size_t i = 0; i < trees.size(); ++i) combine_leaves(trees[i], std::array{reached[i]}, results);
      return;
    }
    // In a register. A tree without any weight has no targets, and 0 in its leaves.
    T sum = *results;
    for (size_t i = 0; i < trees.size(); ++i) sum += std::bit_cast<T>(nodes_[reached[i]].limit);
    *results = sum;
  }

  // `reached` has a leaf for each of some neighbouring rows.
  template <size_t kRows>
  [[gnu::always_inline]] void combine_leaves(const ir::Tree tree, const std::array<uint32_t, kRows>& reached,
                                             T* results) const {
    const int64_t stride = attrs_.targets;
    results += tree.first_target;
    if (attrs_.combine != ir::Forest::kSum) {
      for (size_t row = 0; row < kRows; ++row)
        keep_extremes(tree, nodes_[reached[row]], results + row * stride);
    } else if (tree.targets == 1) {
      for (size_t row = 0; row < kRows; ++row)
        results[row * stride] += nodes_[reached[row]].leaf_value(tree, leaves_, 0);
    } else {
      for (size_t row = 0; row < kRows; ++row)
        add_values(leaves_ + nodes_[reached[row]].limit, tree.targets, results + row * stride);
    }
  }

  void keep_extremes(const ir::Tree& tree, const ir::TreeNode<T>& leaf, T* results) const {
    for (uint32_t i = 0; i < tree.targets; ++i)
      results[i] = ir::combined(attrs_.combine, results[i], leaf.leaf_value(tree, leaves_, i));
  }

  static void add_values(const T* __restrict values, int64_t count, T* __restrict sums) {
    for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
  }

  const ir::Forest attrs_;
  const std::span<const ir::Tree> trees_;
  const std::span<const ir::TreeColumn> columns_;
  const ir::TreeNode<T>* const nodes_;
  const T* const leaves_;
  const int64_t features_;
  const T* const x_;
  T* const out_;
  Key* const keys_;
};

std::optional<Kernel> compile_walk(const KernelRequest& request) {
  if (request.node.op != ir::Op::kForest) return std::nullopt;
  // Each task reads all the trees, so it takes as many rows as stay in the cache beside one of them.
  constexpr int64_t kBytesOfKeys = 256 << 10;
  constexpr int64_t kMinSharedSteps = 4096;
  const ir::Type& x = request.input(ForestOperand::kRows);
  const int64_t rows = x.shape[0];
  const int64_t row_bytes = (request.input(ForestOperand::kColumns).shape[0] + 1) * size_of(x.dtype);
  int64_t tasks = ceil_div(rows, std::clamp<int64_t>(kBytesOfKeys / row_bytes, 4 * kRowsInGroup, 4096));
  const int64_t worthwhile_rows = ceil_div(kMinSharedSteps, request.node.get<ir::Forest>().steps + 1);
  if (rows >= worthwhile_rows * request.threads) tasks = round_up(tasks, request.threads);
  int64_t rows_in_task = ceil_div(rows, tasks);
  if (rows_in_task > kRowsInGroup) rows_in_task = round_up(rows_in_task, kRowsInGroup);
  return kernel_with(rows_in_task, rows_in_task * row_bytes);
}

template <class T>
void launch_walk_as(const KernelJob& job) {
  const int64_t rows = job.node.type.shape[0];
  const auto rows_in_task = job.params<int64_t>();
  job.for_each(ceil_div(rows, rows_in_task), [&](int64_t task, std::byte* scratch) {
    const int64_t first = task * rows_in_task;
    TreeWalk<T>(job, scratch).run(first, std::min(rows_in_task, rows - first));
  });
}

void launch_walk(const KernelJob& job) {
  (job.node.type.dtype == DType::kFloat32 ? launch_walk_as<float> : launch_walk_as<double>)(job);
}

// ---- Masks, which put a vector of rows through every test of every tree.

struct MaskParams {
  int64_t rows_in_block;
  int64_t cycles_for_block;
};

std::optional<Kernel> compile_masks(const KernelRequest& request) {
  if (request.node.op != ir::Op::kForest || request.node.inputs.size() < ForestOperand::kCount)
    return std::nullopt;
  const auto count = [&](size_t table) { return request.input(table).shape[0]; };
  const int64_t lanes = request.simd.arrays.lanes;
  const int64_t rows_in_block = MaskedTreesBlock::kVectors * lanes;
  const Shape& shape = request.input(ForestOperand::kRows).shape;
  // Offsets within a block are int32.
  if (shape[1] > INT32_MAX / kFloatBytes / rows_in_block) return std::nullopt;

  // Rough cycles for each of the two methods.
  const auto& attrs = request.node.get<ir::Forest>();
  const int64_t leaf_values = count(ForestOperand::kValuesOfBits) / ir::kLeavesInWord;
  const int64_t for_vector = count(ForestOperand::kTests) * 3 / 2 + 6 * count(ForestOperand::kWords) +
                             4 * leaf_values + (lanes + 4) * count(ForestOperand::kColumns);
  const MaskParams p = {rows_in_block, MaskedTreesBlock::kVectors * for_vector};
  const int64_t for_walking_row = 3 * attrs.steps + 10 * count(ForestOperand::kTrees);
  const int64_t rows_on_average = shape[0] / ceil_div(shape[0], rows_in_block);
  if (p.cycles_for_block > for_walking_row * rows_on_average) return std::nullopt;
  return kernel_with(p, (attrs.targets + count(ForestOperand::kColumns)) * rows_in_block * kFloatBytes);
}

void launch_masks(const KernelJob& job) {
  const auto& p = job.params<MaskParams>();
  const int64_t rows = job.node.type.shape[0];
  const int64_t targets = job.node.type.shape[1];
  const int64_t features = job.inputs[ForestOperand::kRows].type->shape[1];
  const int64_t blocks = ceil_div(rows, p.rows_in_block);
  job.for_ranges(blocks, p.cycles_for_block, [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * p.rows_in_block;
      job.simd.arrays.masked_trees({.operands = job.inputs,
                                    .x = job.in(ForestOperand::kRows) + first * features,
                                    .rows = std::min(p.rows_in_block, rows - first),
                                    .features = features,
                                    .targets = targets,
                                    .scratch = scratch,
                                    .out = job.out() + first * targets});
    }
  });
}

}  // namespace

const Family kTreeMasks = {"tree_masks", compile_masks, launch_masks};
const Family kTreeWalk = {"tree_walk", compile_walk, launch_walk};

}  // namespace hr::cpu
