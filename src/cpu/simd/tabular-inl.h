// Trees as masks, with a row in each lane, and distances. ir/forest.h explains the tables.

namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTreeVectors = MaskedTreesBlock::kVectors;
constexpr int64_t kTreeRows = kTreeVectors * kLanes;

// As `ir::tree_key`, less 2^31.
HWY_INLINE IntVec ordered_keys(Vec x) {
  const IntVec magnitude = hn::BitCast(kInts, hn::Abs(x));
  const IntVec key =
      hn::IfThenElse(hn::Lt(hn::BitCast(kInts, x), hn::Zero(kInts)), hn::Neg(magnitude), magnitude);
  const auto is_nan = hn::Gt(magnitude, hn::BitCast(kInts, splat(INFINITY)));
  return hn::IfThenElse(is_nan, hn::Set(kInts, INT32_MAX), key);
}

// Lanes past the last row repeat it.
void fill_key_columns(const MaskedTreesBlock& block, int32_t* keys) {
  int32_t starts[kTreeRows];
  for (int64_t row = 0; row < kTreeRows; ++row)
    starts[row] = static_cast<int32_t>(std::min(row, block.rows - 1) * block.features);
  for (const ir::TreeColumn& column :
       ir::table_in<ir::TreeColumn>(block.operands[ir::ForestOperand::kColumns])) {
    const Vec sign = splat(column.is_negated != 0 ? -0.0F : 0.0F);
    for (int64_t row = 0; row < kTreeRows; row += kLanes) {
      const Vec x = hn::GatherIndex(kFloats, block.x + column.feature, AllLanes::load(starts + row));
      AllLanes::store(ordered_keys(hn::Xor(x, sign)), keys + row);
    }
    keys += kTreeRows;
  }
}

// The bits that are left after one test.
HWY_INLINE IntVec apply_test(IntVec bits, IntVec keys, IntVec limit, IntVec kept) {
  const auto fails = hn::Gt(keys, limit);
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_mask_and_epi32(bits.raw, fails.raw, bits.raw, kept.raw)};
#else
  return hn::AndNot(hn::AndNot(kept, hn::VecFromMask(kInts, fails)), bits);
#endif
}

// The exponent of the lowest bit as a float, which is its number plus 127.
HWY_INLINE IntVec biased_lowest_bit(IntVec bits) {
  const Vec lowest = hn::ConvertTo(kFloats, hn::And(bits, hn::Neg(bits)));
  return hn::ShiftRight<23>(hn::BitCast(kInts, hn::Abs(lowest)));
}

// Moves `word` and `test` past the tree.
HWY_INLINE void find_leaves(const ir::Tree& tree, const int32_t* keys, const ir::MaskWord*& word,
                            const ir::MaskTest*& test, IntVec (&leaves)[kTreeVectors]) {
  const IntVec none = hn::Set(kInts, INT32_MAX);
#pragma GCC unroll 4
  for (IntVec& leaf : leaves) leaf = none;
  for (int32_t first_leaf = 0; first_leaf < tree.words * ir::kLeavesInWord; first_leaf += ir::kLeavesInWord) {
    IntVec bits[kTreeVectors];
#pragma GCC unroll 4
    for (IntVec& each : bits) each = hn::Set(kInts, -1);
    for (const ir::MaskTest* const end = test + word->tests; test < end; ++test) {
      const int32_t* column = keys + test->column * kTreeRows;
      const IntVec limit = hn::Set(kInts, test->limit);
      const IntVec kept = hn::Set(kInts, static_cast<int32_t>(test->kept_on_failure));
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTreeVectors; ++v)
        bits[v] = apply_test(bits[v], AllLanes::load(column + v * kLanes), limit, kept);
    }
    ++word;
#pragma GCC unroll 4
    for (int64_t v = 0; v < kTreeVectors; ++v) {
      const IntVec leaf = hn::Add(biased_lowest_bit(bits[v]), hn::Set(kInts, first_leaf - 127));
      leaves[v] = hn::IfThenElse(hn::Eq(bits[v], hn::Zero(kInts)), leaves[v], hn::Min(leaves[v], leaf));
    }
  }
}

HWY_INLINE Vec values_of_leaves(const float* values, uint32_t words, IntVec leaves) {
#if HWY_TARGET <= HWY_AVX3
  // One shuffle picks among a word's values, in a fraction of a gather's time.
  const auto pick = [&](const float* word) HR_INLINE_LAMBDA {
    return Vec{
        _mm512_permutex2var_ps(AllLanes::load(word).raw, leaves.raw, AllLanes::load(word + kLanes).raw)};
  };
  Vec picked = pick(values);
  for (int32_t first = ir::kLeavesInWord; first < words * ir::kLeavesInWord; first += ir::kLeavesInWord) {
    const auto is_earlier = hn::RebindMask(kFloats, hn::Lt(leaves, hn::Set(kInts, first)));
    picked = hn::IfThenElse(is_earlier, picked, pick(values + first));
  }
  return picked;
#else
  static_cast<void>(words);
  return hn::GatherIndex(kFloats, values, leaves);
#endif
}

void masked_trees(const MaskedTreesBlock& block) {
  using ir::ForestOperand;
  auto* const sums = reinterpret_cast<float*>(block.scratch);
  auto* const keys = reinterpret_cast<int32_t*>(sums + block.targets * kTreeRows);
  std::fill_n(sums, block.targets * kTreeRows, 0.0F);
  fill_key_columns(block, keys);

  const auto* word = static_cast<const ir::MaskWord*>(block.operands[ForestOperand::kWords].data);
  const auto* test = static_cast<const ir::MaskTest*>(block.operands[ForestOperand::kTests].data);
  const auto* values = static_cast<const float*>(block.operands[ForestOperand::kValuesOfBits].data);
  for (const ir::Tree tree : ir::table_in<ir::Tree>(block.operands[ForestOperand::kTrees])) {
    IntVec leaves[kTreeVectors];
    find_leaves(tree, keys, word, test, leaves);
    for (int64_t target = tree.first_target; target < tree.first_target + tree.targets; ++target) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTreeVectors; ++v) {
        float* const sum = sums + target * kTreeRows + v * kLanes;
        AllLanes::store(AllLanes::load(sum) + values_of_leaves(values, tree.words, leaves[v]), sum);
      }
      values += tree.words * ir::kLeavesInWord;
    }
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t target = 0; target < block.targets; ++target)
      block.out[row * block.targets + target] = sums[target * kTreeRows + row];
  }
}

// Differences are squared one by one. A product of matrices would be quicker, but cancels for near points.
template <int64_t kRows, class Lanes>
HWY_INLINE void distances_tile(const DistancesBlock& block, int64_t first_row, int64_t first_point,
                               Lanes lanes) {
  const float* x = block.x + first_row * block.depth;
  Vec sums[kRows];
#pragma GCC unroll 8
  for (Vec& sum : sums) sum = hn::Zero(kFloats);
  for (int64_t k = 0; k < block.depth; ++k) {
    const Vec points = lanes.load(block.points + k * block.count + first_point);
#pragma GCC unroll 8
    for (int64_t row = 0; row < kRows; ++row) {
      const Vec difference = points - splat(x[row * block.depth + k]);
      add_product(sums[row], difference, difference);
    }
  }
#pragma GCC unroll 8
  for (int64_t row = 0; row < kRows; ++row)
    lanes.store(sums[row], block.out + (first_row + row) * block.count + first_point);
}

void distances(const DistancesBlock& block) {
  constexpr int64_t kRows = 8;
  for_each_vector(block.count, [&](int64_t first_point, auto lanes) HR_INLINE_LAMBDA {
    int64_t row = 0;
    for (; row + kRows <= block.rows; row += kRows) distances_tile<kRows>(block, row, first_point, lanes);
    for (; row < block.rows; ++row) distances_tile<1>(block, row, first_point, lanes);
  });
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
