// Ensembles of trees. Neither method branches on the data, and both combine a row's leaves in the order of
// the trees, so they give the same bits. ir/forest.h explains the tables.
#include "ir/forest.h"

#include <algorithm>
#include <span>

#include "base/interrupt.h"
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

using ir::ForestOperand;

// ---- Walking, which serves any trees and any number of rows.

// The pairs of a row and a tree that are under way at once.
constexpr int64_t kMaxWalkers = 2048;
// They step in groups, so that the loads of one overlap those of the others.
constexpr int64_t kWalkersInGroup = 8;
// After so many steps, those that have reached a leaf are dropped.
constexpr int kStepsInRound = 3;

template <class T>
struct Walker {
  const T* row;
  uint32_t node;
  /// Where its leaf is noted.
  uint32_t slot;
};

template <class T>
class TreeWalk {
 public:
  static constexpr int64_t kScratchBytes = kMaxWalkers * (sizeof(Walker<T>) + sizeof(uint32_t));

  TreeWalk(const KernelJob& job, int64_t first_row, int64_t rows, std::byte* scratch)
      : attrs_(job.node.get<ir::Forest>()),
        nodes_(job.in<ir::TreeNode<T>>(ForestOperand::kNodes)),
        values_(job.in<T>(ForestOperand::kLeaves)),
        features_(job.inputs[ForestOperand::kRows].type->shape[1]),
        rows_(rows),
        x_(job.in<T>(ForestOperand::kRows) + first_row * features_),
        out_(job.out<T>() + first_row * attrs_.targets),
        walkers_(reinterpret_cast<Walker<T>*>(scratch)),
        leaves_(reinterpret_cast<uint32_t*>(walkers_ + kMaxWalkers)) {}

  // Many rows take one tree at a time, which then stays in the cache. Few rows take many trees at once.
  void run(std::span<const ir::Tree> trees) {
    std::fill_n(out_, rows_ * attrs_.targets, ir::identity_of<T>(attrs_.combine));
    while (!trees.empty()) {
      const std::span<const ir::Tree> some = trees.first(std::min<size_t>(kMaxWalkers / rows_, trees.size()));
      int64_t count = start(some);
      while (count > 0) count = advance(count);
      combine_leaves(some);
      trees = trees.subspan(some.size());
    }
  }

 private:
  int64_t start(std::span<const ir::Tree> trees) {
    uint32_t slot = 0;
    for (const ir::Tree& tree : trees) {
      for (int64_t row = 0; row < rows_; ++row) {
        walkers_[slot] = {x_ + row * features_, tree.root, slot};
        ++slot;
      }
    }
    return slot;
  }

  // Gives the number of walkers that go on.
  int64_t advance(int64_t count) {
    poll_after(4 * count);
    Walker<T>* kept = walkers_;
    int64_t next = 0;
    for (; next + kWalkersInGroup <= count; next += kWalkersInGroup)
      kept = advance_group<kWalkersInGroup>(walkers_ + next, kept);
    for (; next < count; ++next) kept = advance_group<1>(walkers_ + next, kept);
    return kept - walkers_;
  }

  template <int64_t kCount>
  Walker<T>* advance_group(const Walker<T>* group, Walker<T>* kept) const {
    const ir::TreeNode<T>* const nodes = nodes_;
    uint32_t at[kCount];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kCount; ++i) at[i] = group[i].node;
    for (int step = 0; step < kStepsInRound; ++step) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kCount; ++i) at[i] = nodes[at[i]].step(group[i].row);
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < kCount; ++i) {
      const Walker<T> walker = {group[i].row, at[i], group[i].slot};
      const ir::TreeNode<T>& node = nodes[walker.node];
      // Both are written in any case, which is quicker than a branch that cannot be predicted.
      leaves_[walker.slot] = static_cast<uint32_t>(node.flip);
      *kept = walker;
      kept += !node.is_leaf_at(walker.node);
    }
    return kept;
  }

  void combine_leaves(std::span<const ir::Tree> trees) const {
    const uint32_t* leaves = leaves_;
    for (const ir::Tree& tree : trees) {
      T* const results = out_ + tree.first_target;
      if (attrs_.combine == ir::Forest::kSum && tree.targets == 1) {
        for (int64_t row = 0; row < rows_; ++row) results[row * attrs_.targets] += values_[leaves[row]];
      } else {
        for (int64_t row = 0; row < rows_; ++row)
          combine_leaf(values_ + leaves[row], tree.targets, results + row * attrs_.targets);
      }
      leaves += rows_;
    }
  }

  void combine_leaf(const T* __restrict values, int64_t count, T* __restrict results) const {
    if (attrs_.combine == ir::Forest::kSum) {
      for (int64_t i = 0; i < count; ++i) results[i] += values[i];
    } else {
      for (int64_t i = 0; i < count; ++i) results[i] = ir::combined(attrs_.combine, results[i], values[i]);
    }
  }

  const ir::Forest attrs_;
  const ir::TreeNode<T>* const nodes_;
  const T* const values_;
  const int64_t features_;
  const int64_t rows_;
  const T* const x_;
  T* const out_;
  Walker<T>* const walkers_;
  uint32_t* const leaves_;
};

std::optional<Kernel> compile_walk(const KernelRequest& request) {
  if (request.node.op != ir::Op::kForest) return std::nullopt;
  // Each task reads all the trees, so it takes as many rows as stay in the cache beside one of them.
  constexpr int64_t kBytesOfRows = 256 << 10;
  constexpr int64_t kMinSharedSteps = 2048;
  const ir::Type& x = request.input(ForestOperand::kRows);
  const int64_t rows = x.shape[0];
  const int64_t row_bytes = std::max<int64_t>(x.bytes() / rows, 1);
  int64_t tasks = ceil_div(rows, std::clamp<int64_t>(kBytesOfRows / row_bytes, 256, kMaxWalkers));
  const int64_t worthwhile_rows = ceil_div(kMinSharedSteps, request.node.get<ir::Forest>().steps + 1);
  if (rows >= worthwhile_rows * request.threads) tasks = round_up(tasks, request.threads);
  const int64_t rows_in_task = ceil_div(rows, tasks);
  return kernel_with(rows_in_task, TreeWalk<double>::kScratchBytes);
}

template <class T>
void launch_walk_as(const KernelJob& job) {
  const int64_t rows = job.node.type.shape[0];
  const auto rows_in_task = job.params<int64_t>();
  job.for_each(ceil_div(rows, rows_in_task), [&](int64_t task, std::byte* scratch) {
    const int64_t first = task * rows_in_task;
    TreeWalk<T> walk(job, first, std::min(rows_in_task, rows - first), scratch);
    walk.run(ir::table_in<ir::Tree>(job.inputs[ForestOperand::kTrees]));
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
