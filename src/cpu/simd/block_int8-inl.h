// Products of weights in blocks with a left factor that is rounded to int8. Each group gives an exact integer
// sum, which is scaled and added to a float.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void quantise_group(const float* x, int64_t size, Int8Group& group) {
  // Below this, 127 over it could overflow.
  constexpr float kLeastRange = 0x1p-118F;
  // As integers, the magnitudes of NaN and infinity are the largest.
  IntVec magnitudes = hn::Zero(kInts);
#pragma GCC unroll 4
  for (int64_t i = 0; i < size; i += kLanes)
    magnitudes = hn::Max(magnitudes, fields_of(hn::BitCast(kInts, AllLanes::load(x + i)), 0, 0x7FFFFFFF));
  const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, magnitudes)));
  if (HWY_UNLIKELY(!std::isfinite(largest))) {
    group = {.values = {}, .scale = NAN, .sum = 0};
    return;
  }
  const float range = std::max(largest, kLeastRange);
  const Vec factor = splat(127 / range);
  IntVec sum = hn::Zero(kInts);
#pragma GCC unroll 4
  for (int64_t i = 0; i < size; i += kLanes) {
    const IntVec rounded = hn::NearestInt(AllLanes::load(x + i) * factor);
    AllLanes::store(hn::DemoteTo(TagOf<int8_t>(), rounded), group.values + i);
    sum += rounded;
  }
  group.scale = range / 127;
  group.sum = static_cast<float>(hn::GetLane(hn::SumOfLanes(kInts, sum)));
}

void quantise_row(const float* row, int64_t depth, int64_t group_size, Int8Group* groups) {
  for (int64_t first = 0; first < depth; first += group_size) {
    const float* x = row + first;
    float padded[ir::kLongGroup];
    if (depth - first < group_size) {
      std::fill(std::copy(x, row + depth, padded), std::end(padded), 0.0F);
      x = padded;
    }
    if (group_size == ir::kLongGroup) {
      quantise_group(x, ir::kLongGroup, *groups);
    } else {
      quantise_group(x, ir::kShortGroup, *groups);
    }
    ++groups;
  }
}

// A step is four codes of each column.
constexpr int kShortSteps = ir::kShortGroup / 4;
constexpr int kLongSteps = ir::kLongGroup / 4;
// So many groups of a panel stay in L1 while all the rows pass over them.
constexpr int64_t kSliceGroups = 16;

// Each byte is below 16.
HWY_INLINE IntVec entries_of_code_table(IntVec indices) {
#if HWY_TARGET == HWY_SCALAR
  auto bytes = std::bit_cast<std::array<uint8_t, sizeof(int32_t)>>(indices.raw);
  for (uint8_t& byte : bytes) byte = ir::kCodeTable[byte];
  return hn::Set(kInts, std::bit_cast<int32_t>(bytes));
#else
  const hn::ScalableTag<uint8_t> all_bytes;
  const auto table = hn::LoadDup128(all_bytes, ir::kCodeTable);
  return hn::BitCast(kInts, hn::TableLookupBytes(table, hn::BitCast(all_bytes, indices)));
#endif
}

// Walks over the groups of a panel, and unpacks their codes in registers.
template <ir::CodeFormat kCodes>
class PackedGroups {
 public:
  static constexpr int kBits = bits_of_code(kCodes);
  // Enough cache lines for a long group and a header of float scales and byte zero points.
  static constexpr int kPrefetches = ceil_div((kBits + 2) * kWordStride, kAlignment);

  PackedGroups(const BlockWeights& weights, const std::byte* panel)
      : read_header_(weights),
        header_bytes_(weights.sizes.header_bytes),
        group_bytes_(weights.sizes.group_bytes),
        groups_per_block_(weights.sizes.groups_per_block),
        groups_left_(groups_per_block_),
        block_(panel),
        codes_(panel + header_bytes_) {}

  HWY_INLINE IntVec codes(int step, int v) const {
    constexpr int kLowBits = kBits == 5 || kBits == 6 ? 4 : kBits;
    constexpr int kFields = 8 / kLowBits;
    const IntVec words = load_words(codes_ + step / kFields * kWordStride, v);
    if constexpr (kFields == 1) return words;
    const IntVec low = fields_of(words, step % kFields * kLowBits, 0x01010101U * ((1U << kLowBits) - 1));
    if constexpr (kCodes == ir::CodeFormat::kTable) return entries_of_code_table(low);
    if constexpr (kBits > kLowBits) return hn::Or(low, top_bits(step, v));
    return low;
  }
  HWY_INLINE GroupHeader header() const { return read_header_(block_, groups_per_block_ - groups_left_); }
  HWY_INLINE void advance() {
    codes_ += group_bytes_;
    --groups_left_;
    if (groups_left_ > 0) return;
    groups_left_ = groups_per_block_;
    block_ = codes_;
    codes_ += header_bytes_;
  }
  const std::byte* position() const { return codes_; }

 private:
  // The bits above the nibble, in their place. They are the last word of a group.
  HWY_INLINE IntVec top_bits(int step, int v) const {
    constexpr int kTopBits = std::clamp(kBits - 4, 1, 2);
    constexpr int kSteps = 8 / kTopBits;
    constexpr uint32_t kMask = 0x10101010U * ((1U << kTopBits) - 1);
    const IntVec plane = load_words(codes_ + kSteps / 2 * kWordStride, v);
    const int place = step % kSteps * kTopBits;
    if (place >= 4) return fields_of(plane, place - 4, kMask);
    return fields_of(hn::BitCast(kInts, hn::ShiftLeftSame(hn::BitCast(kUnsigneds, plane), 4 - place)), 0,
                     kMask);
  }

  HeaderReader read_header_;
  int64_t header_bytes_, group_bytes_, groups_per_block_, groups_left_;
  const std::byte* block_;
  const std::byte* codes_;
};

struct UnpackedGroup {
  HWY_INLINE UnpackedGroup() {}

  IntVec codes[kLongSteps][kBlockVectors];
  GroupHeader header;
};

// The same walk, over groups that were unpacked once for many rows.
class UnpackedGroups {
 public:
  // At least two tiles share the work.
  static constexpr int kPrefetches = ceil_div(PackedGroups<ir::CodeFormat::k4Bits>::kPrefetches, 2);

  explicit UnpackedGroups(const UnpackedGroup* groups) : group_(groups) {}

  HWY_INLINE IntVec codes(int step, int v) const { return group_->codes[step][v]; }
  HWY_INLINE const GroupHeader& header() const { return group_->header; }
  HWY_INLINE void advance() { ++group_; }

 private:
  const UnpackedGroup* group_;
};

template <ir::CodeFormat kCodes>
PackedGroups<kCodes> unpack_groups(PackedGroups<kCodes> packed, int64_t count, bool are_long,
                                   UnpackedGroup* groups) {
  for (int64_t g = 0; g < count; ++g) {
#pragma GCC unroll 8
    for (int step = 0; step < kLongSteps; ++step) {
      if (step == kShortSteps && !are_long) break;
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v) groups[g].codes[step][v] = packed.codes(step, v);
    }
    const GroupHeader header = packed.header();
#pragma GCC unroll 2
    for (int v = 0; v < kBlockVectors; ++v) {
      groups[g].header.scales[v] = header.scales[v];
      groups[g].header.offsets[v] = header.offsets[v];
    }
    packed.advance();
  }
  return packed;
}

// A tile of rows, and the slice of the depth that it passes over.
struct Int8Pass {
  const Int8Group* left;
  int64_t left_stride, groups;
  bool are_groups_long;
  PanelSums* sums;
  // Weights come from far away, so each pass fetches a share of the next slice, in steps of so many bytes.
  const std::byte* prefetch;
  int64_t prefetch_step;
};

template <class Dot, class Groups, int kRows>
struct Int8Tile {
  using Dots = IntVec[kRows][kBlockVectors];
  using Rows = const Int8Group* [kRows];

  // Gives the walk as it stands after the slice.
  static Groups run(const Int8Pass& given, const Groups& start) {
    // These are copies, since a store could change the others as far as the compiler knows.
    const Int8Pass pass = given;
    Groups groups = start;
    const std::byte* prefetch = pass.prefetch;
    for (int64_t g = 0; g < pass.groups; ++g) {
#pragma GCC unroll 20
      for (int i = 0; i < Groups::kPrefetches; ++i) {
        prefetch_to_l1(prefetch);
        prefetch += pass.prefetch_step;
      }
      Rows rows;
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) rows[r] = pass.left + r * pass.left_stride + g;
      Dots dots;
      add_steps<0>(groups, rows, dots);
      if (pass.are_groups_long) add_steps<kShortSteps>(groups, rows, dots);
      scale_and_add(groups.header(), rows, dots, pass.sums);
      groups.advance();
    }
    return groups;
  }

  template <int kFirst>
  static HWY_INLINE void add_steps(const Groups& groups, const Rows& rows, Dots& dots) {
#pragma GCC unroll 4
    for (int step = kFirst; step < kFirst + kShortSteps; ++step) {
      typename Dot::Codes codes[kBlockVectors];
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v) codes[v] = Dot::prepare(groups.codes(step, v));
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        int32_t word = 0;
        std::memcpy(&word, rows[r]->values + 4 * step, sizeof(word));
        const IntVec values = hn::Set(kInts, word);
#pragma GCC unroll 2
        for (int v = 0; v < kBlockVectors; ++v) {
          if (step == 0) {
            dots[r][v] = Dot::first(codes[v], values);
          } else {
            Dot::add(dots[r][v], codes[v], values);
          }
        }
      }
    }
  }

  static HWY_INLINE void scale_and_add(const GroupHeader& header, const Rows& rows, const Dots& dots,
                                       PanelSums* sums) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vec left_sum = splat(rows[r]->sum);
      const Vec left_scale = splat(rows[r]->scale);
#pragma GCC unroll 2
      for (int v = 0; v < kBlockVectors; ++v) {
        Vec offset = header.offsets[v];
        if constexpr (Dot::kCentre != 0) offset = hn::MulAdd(splat(Dot::kCentre), header.scales[v], offset);
        const Vec dot = hn::ConvertTo(kFloats, Dot::total(dots[r][v]));
        const Vec scaled = hn::MulAdd(dot, header.scales[v], offset * left_sum);
        float* const sum = sums[r] + v * kLanes;
        AllLanes::store(hn::MulAdd(scaled, left_scale, AllLanes::load(sum)), sum);
      }
    }
  }
};

template <class Dot, class Groups, int... kRow>
constexpr auto int8_tiles(std::integer_sequence<int, kRow...>) {
  return std::array{Int8Tile<Dot, Groups, kRow + 1>::run...};
}

// Passes all the rows over one slice, in tiles of up to kRows that are as even as they can be.
template <class Dot, int kRows, class Groups>
HWY_INLINE Groups multiply_int8_slice(Int8Pass pass, int64_t rows, const Groups& groups) {
  static constexpr auto kTiles = int8_tiles<Dot, Groups>(std::make_integer_sequence<int, kRows>());
  int64_t tiles = ceil_div(rows, kRows);
  for (; tiles > 1; --tiles) {
    const int64_t height = rows > tiles * (kRows - 1) ? kRows : ceil_div(rows, tiles);
    kTiles[height - 1](pass, groups);
    pass.left += height * pass.left_stride;
    pass.sums += height;
    pass.prefetch += pass.groups * Groups::kPrefetches * pass.prefetch_step;
    rows -= height;
  }
  return kTiles[rows - 1](pass, groups);
}

// A few rows unpack the codes in registers as they go. For more, each slice is first unpacked into L1.
template <ir::CodeFormat kCodes, class Dot>
void multiply_int8(const BlockProduct& product) {
  constexpr int kBits = bits_of_code(kCodes);
  constexpr int kPackedRows = 4;
  constexpr int64_t kFewRows = 16;
  const ir::PanelSizes& sizes = product.weights.sizes;
  const bool unpacks_first = kBits < 8 && product.rows > kFewRows;
  const int64_t prefetches = unpacks_first
                                 ? ceil_div(product.rows, Dot::kRows) * UnpackedGroups::kPrefetches
                                 : ceil_div(product.rows, kPackedRows) * PackedGroups<kCodes>::kPrefetches;
  const int64_t bytes_per_group = ceil_div(sizes.panel_bytes, sizes.groups);
  alignas(kAlignment) PanelSums sums[kMaxBandRows];
  Int8Pass pass = {.left_stride = sizes.groups,
                   .are_groups_long = sizes.group_size == ir::kLongGroup,
                   .sums = sums,
                   .prefetch_step = ceil_div(bytes_per_group, prefetches)};

  const std::byte* panel = product.weights.panels;
  for (int64_t column = 0; column < product.columns; column += kBlockWidth) {
    start_sums(product, column, sums);
    PackedGroups<kCodes> packed(product.weights, panel);
    for (int64_t first = 0; first < sizes.groups; first += kSliceGroups) {
      pass.left = static_cast<const Int8Group*>(product.left) + first;
      pass.groups = std::min(kSliceGroups, sizes.groups - first);
      pass.prefetch = packed.position() + kSliceGroups * bytes_per_group;
      if (unpacks_first) {
        UnpackedGroup unpacked[kSliceGroups];
        packed = unpack_groups(packed, pass.groups, pass.are_groups_long, unpacked);
        if constexpr (kBits < 8)
          multiply_int8_slice<Dot, Dot::kRows>(pass, product.rows, UnpackedGroups(unpacked));
      } else {
        packed = multiply_int8_slice<Dot, kPackedRows>(pass, product.rows, packed);
      }
    }
    store_sums(product, column, sums);
    panel += sizes.panel_bytes;
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
