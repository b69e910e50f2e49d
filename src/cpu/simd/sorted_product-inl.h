// Exact products of uint8 by int8 on x86 without VNNI. Its byte instruction adds two products in int16, and
// saturates. Whether that can happen depends on the weights alone, so packing sorts each run of a panel's
// rows by how many can be added in int16 before they are widened: four, two or one. The rest are "wide", and
// are multiplied as int16. The sums are integers, so their order does not matter.
//
// A few rows of weights stay in registers while the inputs pass by, and the sums stay in L1. So the kernel
// chooses among the kinds outside its inner loop.
#if HWY_TARGET <= HWY_AVX2

namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSortedVectors = 2;
constexpr int64_t kSortedWidth = kSortedVectors * kLanes;
constexpr int64_t kMaxRun = ir::Packing::kMaxSortedRun;

// The row in front of a run.
struct RunHeader {
  // The rows of each kind end here.
  uint8_t fours_end, twos_end, ones_end, wide_end;
  // For each row, the word of the input that it multiplies, counted from the start of the run.
  uint8_t places[kMaxRun];
};
static_assert(sizeof(RunHeader) <= kSortedWidth * sizeof(int32_t));

constexpr hn::Repartition<int16_t, FloatTag> kHalves;
using HalfVec = hn::Vec<decltype(kHalves)>;

// The weights in the even and in the odd bytes of a row.
HWY_INLINE HalfVec even_weights(IntVec words) {
  return hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::BitCast(kHalves, words)));
}
HWY_INLINE HalfVec odd_weights(IntVec words) { return hn::ShiftRight<8>(hn::BitCast(kHalves, words)); }

// Packing.

// Rows that are added in int16. For each such sum it has the total of the positive weights, and that of the
// negative ones.
struct RowGroup {
  HalfVec positive[kSortedVectors], negative[kSortedVectors];
  uint8_t places[4];
  int size;

  static HWY_INLINE RowGroup of(const int32_t* rows, int place) {
    RowGroup group = {.places = {static_cast<uint8_t>(place)}, .size = 1};
    const HalfVec zero = hn::Zero(kHalves);
    for (int v = 0; v < kSortedVectors; ++v) {
      const IntVec words = AllLanes::load(rows + place * kSortedWidth + v * kLanes);
      group.positive[v] = hn::Max(even_weights(words), zero) + hn::Max(odd_weights(words), zero);
      group.negative[v] = group.positive[v] - even_weights(words) - odd_weights(words);
    }
    return group;
  }

  // Whether the sums of these rows and those of `other` fit in int16 for any input, as 255 * 128 does.
  HWY_INLINE bool fits_with(const RowGroup& other) const {
    HalfVec largest = hn::Zero(kHalves);
    for (int v = 0; v < kSortedVectors; ++v) {
      largest = hn::Max(largest, positive[v] + other.positive[v]);
      largest = hn::Max(largest, negative[v] + other.negative[v]);
    }
    return hn::AllFalse(kHalves, hn::Gt(largest, hn::Set(kHalves, 128)));
  }

  HWY_INLINE void absorb(RowGroup& other) {
    for (int v = 0; v < kSortedVectors; ++v) {
      positive[v] += other.positive[v];
      negative[v] += other.negative[v];
    }
    for (int i = 0; i < other.size; ++i) places[size + i] = other.places[i];
    size += std::exchange(other.size, 0);
  }
};

// Each group of this size absorbs the nearest later one that it fits with.
void join_groups(std::span<RowGroup> groups, int size) {
  constexpr int kMaxTries = 12;
  for (size_t i = 0; i < groups.size(); ++i) {
    int tries = 0;
    for (size_t other = i + 1; other < groups.size() && groups[i].size == size && tries < kMaxTries;
         ++other) {
      if (groups[other].size != size) continue;
      ++tries;
      if (groups[i].fits_with(groups[other])) groups[i].absorb(groups[other]);
    }
  }
}

RunHeader choose_order(const int32_t* rows, int count) {
  RunHeader header = {.wide_end = static_cast<uint8_t>(count)};
  RowGroup storage[kMaxRun];
  size_t narrow_rows = 0;
  uint8_t* first_wide = header.places + count;
  for (int place = 0; place < count; ++place) {
    storage[narrow_rows] = RowGroup::of(rows, place);
    if (storage[narrow_rows].fits_with(RowGroup{})) {
      ++narrow_rows;
    } else {
      --first_wide;
      *first_wide = static_cast<uint8_t>(place);
    }
  }
  const std::span<RowGroup> groups(storage, narrow_rows);
  join_groups(groups, 1);
  join_groups(groups, 2);

  uint8_t listed = 0;
  const auto list_groups_of = [&](int size) {
    for (const RowGroup& group : groups) {
      if (group.size != size) continue;
      std::copy_n(group.places, size, header.places + listed);
      listed += size;
    }
    return listed;
  };
  header.fours_end = list_groups_of(4);
  header.twos_end = list_groups_of(2);
  header.ones_end = list_groups_of(1);
  return header;
}

void sort_panel(std::byte* panel, int64_t segments, int64_t depth) {
  constexpr int64_t kRowBytes = kSortedWidth * sizeof(int32_t);
  const int64_t runs = ceil_div(depth, kMaxRun);
  const std::byte* unsorted = panel + segments * runs * kRowBytes;
  for (int64_t i = 0; i < segments * runs; ++i) {
    const int64_t longest = round_up(ceil_div(depth, runs), 4);
    const auto count = static_cast<int>(std::min(longest, depth - i % runs * longest));
    int32_t rows[kMaxRun * kSortedWidth];
    std::memcpy(rows, unsorted, count * kRowBytes);
    unsorted += count * kRowBytes;

    const RunHeader header = choose_order(rows, count);
    std::memset(panel, 0, kRowBytes);
    std::memcpy(panel, &header, sizeof(header));
    panel += kRowBytes;
    for (int row = 0; row < count; ++row) {
      std::memcpy(panel, rows + header.places[row] * kSortedWidth, kRowBytes);
      panel += kRowBytes;
    }
  }
}

// Multiplying.

HWY_INLINE HalfVec multiply_bytes(IntVec left, IntVec right) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_maddubs_epi16(left.raw, right.raw)};
#else
  return {_mm512_maddubs_epi16(left.raw, right.raw)};
#endif
}

// Each of these two holds kRows rows of weights, and adds their products with the same number of words.

template <int kRows, int kGroupSize, int kVectors>
struct ByteRows {
  static constexpr int kCount = kRows;

  HWY_INLINE explicit ByteRows(const int32_t* panel) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kVectors; ++i)
      weights[i] = AllLanes::load(panel + i / kVectors * kSortedWidth + i % kVectors * kLanes);
  }

  HWY_INLINE void add(const int32_t* x, const int64_t (&places)[kRows], IntVec (&sums)[kVectors]) const {
    HalfVec group[kVectors];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const IntVec left = hn::Set(kInts, x[places[row]]);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        const HalfVec products = multiply_bytes(left, weights[row * kVectors + v]);
        group[v] = row % kGroupSize == 0 ? products : group[v] + products;
        // Otherwise g++ rearranges the additions, and runs out of registers.
        asm("" : "+v"(group[v].raw));
        if ((row + 1) % kGroupSize == 0) Int16Dot::add(sums[v], hn::BitCast(kInts, group[v]), ones);
      }
    }
  }

  IntVec weights[kRows * kVectors];
  IntVec ones = hn::Set(kInts, 0x00010001);
};

template <int kRows, int kVectors>
struct WideRows {
  static constexpr int kCount = kRows;

  HWY_INLINE explicit WideRows(const int32_t* panel) {
#pragma GCC unroll 4
    for (int i = 0; i < kRows * kVectors; ++i) {
      const IntVec words = AllLanes::load(panel + i / kVectors * kSortedWidth + i % kVectors * kLanes);
      even[i] = hn::BitCast(kInts, even_weights(words));
      odd[i] = hn::BitCast(kInts, odd_weights(words));
    }
  }

  HWY_INLINE void add(const int32_t* x, const int64_t (&places)[kRows], IntVec (&sums)[kVectors]) const {
    const hn::RebindToUnsigned<decltype(kHalves)> pairs;
#pragma GCC unroll 2
    for (int row = 0; row < kRows; ++row) {
      const IntVec left = hn::Set(kInts, x[places[row]]);
      const IntVec even_left = hn::And(left, hn::Set(kInts, 0x00FF00FF));
      const IntVec odd_left = hn::BitCast(kInts, hn::ShiftRight<8>(hn::BitCast(pairs, left)));
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        Int16Dot::add(sums[v], even_left, even[row * kVectors + v]);
        Int16Dot::add(sums[v], odd_left, odd[row * kVectors + v]);
      }
    }
  }

  IntVec even[kRows * kVectors], odd[kRows * kVectors];
};

// Takes some rows of the input through a whole panel.
template <int kVectors>
class SortedPanel {
 public:
  /// The panel has no partial vector, and `bias` has a value for each of its columns.
  static HWY_NOINLINE void multiply(const ProductBlock& block, const int32_t* bias) {
    SortedPanel panel(block, bias);
    for (int64_t segment = 0; segment < block.segments; ++segment) {
      panel.inputs_ = block.rows + segment;
      for (int64_t word = 0; word < block.depth;) word += panel.add_run(block.depth_offset + word);
    }
    // A product without depth leaves the bias.
    for (int64_t row = 0; row < block.row_count && block.depth == 0; ++row)
      std::copy_n(bias, kVectors * kLanes, panel.out_ + row * block.out_stride);
  }

 private:
  HWY_INLINE SortedPanel(const ProductBlock& block, const int32_t* bias)
      : block_(block),
        weights_(reinterpret_cast<const int32_t*>(block.weights)),
        out_(static_cast<int32_t*>(block.out)),
        so_far_(bias) {}

  // Gives its length.
  HWY_INLINE int add_run(int64_t first_word) {
    const auto& header = *reinterpret_cast<const RunHeader*>(weights_);
    weights_ += kSortedWidth;
    first_word_ = first_word;
    place_ = header.places;
    add_until<ByteRows<4, 4, kVectors>>(header.places + header.fours_end);
    add_until<ByteRows<4, 2, kVectors>>(header.places + header.twos_end);
    add_until<ByteRows<2, 2, kVectors>>(header.places + header.twos_end);
    add_until<ByteRows<4, 1, kVectors>>(header.places + header.ones_end);
    add_until<ByteRows<2, 1, kVectors>>(header.places + header.ones_end);
    add_until<ByteRows<1, 1, kVectors>>(header.places + header.ones_end);
    add_until<WideRows<2, kVectors>>(header.places + header.wide_end);
    add_until<WideRows<1, kVectors>>(header.places + header.wide_end);
    return header.wide_end;
  }

  template <class Rows>
  HWY_INLINE void add_until(const uint8_t* end) {
    // Weights come from far away, but in one steady stream.
    constexpr int64_t kPrefetchDistance = 2048 / sizeof(int32_t);
    for (; end - place_ >= Rows::kCount; place_ += Rows::kCount) {
      int64_t places[Rows::kCount];
#pragma GCC unroll 4
      for (int i = 0; i < Rows::kCount; ++i) places[i] = first_word_ + place_[i];
#pragma GCC unroll 8
      for (int64_t line = 0; line < Rows::kCount * kSortedWidth; line += kLineFloats)
        prefetch_to_l1(weights_ + kPrefetchDistance + line);
      pass_over_inputs(Rows(weights_), places);
      weights_ += Rows::kCount * kSortedWidth;
      so_far_ = out_;
      so_far_stride_ = block_.out_stride;
    }
  }

  template <class Rows>
  HWY_INLINE void pass_over_inputs(const Rows rows, const int64_t (&places)[Rows::kCount]) const {
    const int64_t segments = block_.segments;
    const int64_t out_stride = block_.out_stride;
    const std::byte* const* input = inputs_;
    const int32_t* so_far = so_far_;
    int32_t* out = out_;
    for (int32_t* const end = out + block_.row_count * out_stride; out != end; out += out_stride) {
      IntVec sums[kVectors];
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) sums[v] = AllLanes::load(so_far + v * kLanes);
      rows.add(reinterpret_cast<const int32_t*>(*input), places, sums);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) AllLanes::store(sums[v], out + v * kLanes);
      input += segments;
      so_far += so_far_stride_;
    }
  }

  const ProductBlock& block_;
  const int32_t* weights_;
  int32_t* const out_;
  // The first pass starts each row from the bias, and the others from its sums.
  const int32_t* so_far_;
  int64_t so_far_stride_ = 0;
  const std::byte* const* inputs_ = nullptr;
  int64_t first_word_ = 0;
  const uint8_t* place_ = nullptr;
};

// The sums of so many rows stay in L1, with a run of their inputs.
constexpr int64_t kMaxSortedRows = 56;

// The block is one panel of at most kMaxSortedRows rows.
void multiply_sorted_panel(const ProductBlock& block, const int32_t* bias) {
  const auto multiply = block.columns > kLanes ? SortedPanel<2>::multiply : SortedPanel<1>::multiply;
  // Rows that are far apart would share a few sets of the cache.
  constexpr int64_t kMaxStride = 64;
  if (block.columns % kLanes == 0 && block.out_stride <= kMaxStride) return multiply(block, bias);
  alignas(64) int32_t sums[kMaxSortedRows * kSortedWidth];
  ProductBlock compact = block;
  compact.out = sums;
  compact.out_stride = kSortedWidth;
  multiply(compact, bias);
  for (int64_t row = 0; row < block.row_count; ++row) {
    int32_t* const out = static_cast<int32_t*>(block.out) + row * block.out_stride;
    for_each_vector(block.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(AllLanes::load(sums + row * kSortedWidth + i), out + i);
    });
  }
}

// Inputs that are a large power of two apart share a few sets of L1, so fewer of them stay there.
int64_t rows_that_stay_in_l1(const ProductBlock& block) {
  constexpr uintptr_t kWayBytes = 4096;
  constexpr int64_t kWays = 6;
  if (block.row_count < 2 || block.segments > 1) return kMaxSortedRows;
  const auto stride = static_cast<uintptr_t>(block.rows[1] - block.rows[0]);
  const auto sets = static_cast<int64_t>(kWayBytes >> std::countr_zero(stride | kWayBytes));
  return std::clamp(sets * kWays, 2 * kWays, kMaxSortedRows);
}

void multiply_sorted(const ProductBlock& block) {
  const int64_t panel_rows = block.segments * (block.depth + ceil_div(block.depth, kMaxRun));
  const int64_t rows_at_once =
      ceil_div(block.row_count, ceil_div(block.row_count, rows_that_stay_in_l1(block)));
  const auto* const given_bias = static_cast<const int32_t*>(block.post_ops.bias);
  ProductBlock part = block;
  for (int64_t column = 0; column < block.columns; column += kSortedWidth) {
    part.columns = std::min(kSortedWidth, block.columns - column);
    part.weights = block.weights + column * panel_rows * sizeof(int32_t);
    int32_t bias[kSortedWidth];
    for_each_vector(part.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      const IntVec values = load_or_zero(lanes, given_bias, column + i);
      AllLanes::store(values, bias + i);
    });
    for (int64_t row = 0; row < block.row_count; row += rows_at_once) {
      part.rows = block.rows + row * block.segments;
      part.row_count = std::min(rows_at_once, block.row_count - row);
      part.out = static_cast<int32_t*>(block.out) + row * block.out_stride + column;
      multiply_sorted_panel(part, bias);
    }
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE

#endif
