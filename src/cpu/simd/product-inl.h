// The loops around a tile. A block is taken panel by panel, and a panel slice by slice in depth. Each slice
// stays in L1 while all the block's tiles pass over it.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// The words of depth in a slice of 16 KiB.
constexpr int64_t kSliceDepth = (16 << 10) / (kPanelWidth * sizeof(int32_t));
// Fewer rows would not pay for looking through the weights for pairs that could overflow.
constexpr int64_t kMinPairedRows = 3 * kTileRows;

// Rescales a panel's integer sums tile by tile, while they are in L1.
class PanelRescaler {
 public:
  PanelRescaler(const RescaleBlock& block, int64_t first_column, int64_t columns)
      : next_(block),
        is_fixed_point_(block.epilogue->rescale.fixed_point.has_value()),
        result_size_(block.epilogue->rescale.to == DType::kFloat32 ? sizeof(float) : 1) {
    // Scales and shifts take four bytes each, whether they are floats or integers.
    next_.scales = bytes_of(block.scales) + first_column * sizeof(int32_t);
    next_.shifts = bytes_of(block.shifts) + first_column * sizeof(int32_t);
    next_.columns = columns;
    advance(first_column);
    if (!is_fixed_point_) return;
    for_each_vector(columns, [&](int64_t column, auto lanes) HWY_ATTR {
      requantisers_[column / kLanes] = requantiser_for(next_, column, lanes);
    });
  }

  HWY_NOINLINE void rescale_tile(const int32_t* sums, int64_t rows, int64_t stride) {
    next_.sums = sums;
    next_.rows = rows;
    next_.sums_stride = stride;
    if (is_fixed_point_) {
      for_each_vector(next_.columns, [&](int64_t column, auto lanes) HWY_ATTR {
        requantise_columns(next_, requantisers_[column / kLanes], column, lanes);
      });
    } else {
      rescale(next_);
    }
    advance(rows * next_.out_stride);
    prefetch_next_tile();
  }

 private:
  // Its rows are far apart, and cold.
  void prefetch_next_tile() const {
    for (int64_t row = 0; row < kTileRows; ++row) {
      const int64_t offset = row * next_.out_stride * result_size_;
      prefetch_to_write(bytes_of(next_.out) + offset);
      if (next_.residual != nullptr) prefetch_to_l1(bytes_of(next_.residual) + offset);
    }
  }

  void advance(int64_t elements) {
    next_.out = static_cast<std::byte*>(next_.out) + elements * result_size_;
    if (next_.residual != nullptr) next_.residual = bytes_of(next_.residual) + elements * result_size_;
  }

  Requantiser requantisers_[kPanelVectors];
  // Where the next tile's result goes.
  RescaleBlock next_;
  bool is_fixed_point_;
  int64_t result_size_;
};

// What follows the sums of a panel's last slice. Earlier slices have neither.
struct SliceEnd {
  ir::Op activation = ir::Op::kCast;
  PanelRescaler* rescaler = nullptr;
};

// Applies `end` to the tile that was just summed, and moves the result's pointers on to the next one.
template <class Word, class Sum>
HWY_INLINE void finish_tile(TilePass<Word, Sum>& pass, int64_t rows, int64_t columns, SliceEnd end) {
  if constexpr (std::is_same_v<Sum, float>) {
    if (end.activation != ir::Op::kCast)
      activate(end.activation, pass.out, rows, pass.stride, columns, pass.out);
  } else if (end.rescaler != nullptr) {
    end.rescaler->rescale_tile(pass.out, rows, pass.stride);
    // Sums that need only one slice are done with now, so the next tile can use their place.
    if (pass.addend == nullptr) return;
  }
  pass.out += rows * pass.stride;
  if (pass.addend != nullptr) pass.addend += rows * pass.stride;
}

// Four passes in a row fetch a quarter of the next slice each.
template <class Word, class Sum>
HWY_INLINE const Word* share_of_next_slice(const TilePass<Word, Sum>& pass, int64_t pass_number) {
  const int64_t slice_words = pass.segments * pass.depth * kPanelWidth;
  return pass.weights + slice_words + pass_number % 4 * (slice_words / 4);
}

// Takes every tile of the block over the slice that `pass` describes.
template <class Dot>
void multiply_slice(const ProductBlock& block, TilePassOf<Dot> pass, int64_t columns, SliceEnd end) {
  const TileFunctions<Dot>& functions = tile_functions<Dot>(columns);
  for (int64_t tile = 0; tile * kTileRows < block.row_count; ++tile) {
    const int64_t rows = std::min(kTileRows, block.row_count - tile * kTileRows);
    pass.prefetch = share_of_next_slice(pass, tile);
    functions[rows - 1](pass);
    finish_tile(pass, rows, columns, end);
    pass.rows += block.segments * kTileRows;
  }
}

// The same for a Dot that adds pairs, which leaves registers for only half a tile at a time.
template <class Dot>
void multiply_slice_in_pairs(const ProductBlock& block, TilePassOf<Dot> pass, int64_t columns, SliceEnd end) {
  if (columns < kPanelWidth || block.row_count < kMinPairedRows)
    return multiply_slice<typename Dot::Unpaired>(block, pass, columns, end);

  bool could_overflow[kSliceDepth];
  int64_t pair = 0;
  for (int64_t segment = 0; segment < pass.segments; ++segment) {
    for (int64_t k = 0; k + 2 <= pass.depth; k += 2) {
      const auto* words = pass.weights + (segment * pass.depth + k) * kPanelWidth;
      const auto vector_could_overflow = [&](int64_t column) HWY_ATTR {
        return Dot::could_overflow(AllLanes::load(words + column),
                                   AllLanes::load(words + kPanelWidth + column));
      };
      could_overflow[pair] = vector_could_overflow(0) || vector_could_overflow(kLanes);
      ++pair;
    }
  }
  pass.could_overflow = could_overflow;

  constexpr int64_t kHalfRows = kTileRows / 2;
  static constexpr TileFunction<Dot> kFunctions[kHalfRows] = {TileLoop<Dot, 1, kPanelVectors, false>::run,
                                                              TileLoop<Dot, 2, kPanelVectors, false>::run,
                                                              TileLoop<Dot, 3, kPanelVectors, false>::run};
  for (int64_t half = 0; half * kHalfRows < block.row_count; ++half) {
    const int64_t rows = std::min(kHalfRows, block.row_count - half * kHalfRows);
    pass.prefetch = share_of_next_slice(pass, half);
    kFunctions[rows - 1](pass);
    finish_tile(pass, rows, columns, end);
    const bool is_first_half = half % 2 == 0;
    pass.rows += is_first_half ? kHalfRows : block.segments * kTileRows - kHalfRows;
  }
}

// The same for a Dot that offsets the left factor. What the offset takes from each column joins its bias.
template <class Dot>
void multiply_slice_with_offset(const ProductBlock& block, TilePassOf<Dot> pass, int64_t columns,
                                SliceEnd end) {
  IntVec weight_sums[kPanelVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) weight_sums[v] = hn::Zero(kInts);
  for (int64_t k = 0; k < pass.segments * pass.depth; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v)
      Dot::add_weights(weight_sums[v], AllLanes::load(pass.weights + k * kPanelWidth + v * kLanes));
  }
  int32_t bias[kPanelWidth] = {};
  if (pass.bias != nullptr) std::copy_n(pass.bias, columns, bias);
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    const IntVec correction = weight_sums[v] * hn::Set(kInts, Dot::kLeftOffset);
    AllLanes::store(AllLanes::load(bias + v * kLanes) + correction, bias + v * kLanes);
  }
  pass.bias = bias;
  multiply_slice<Dot>(block, pass, columns, end);
}

template <class Dot>
HWY_INLINE void run_slice(const ProductBlock& block, const TilePassOf<Dot>& pass, int64_t columns,
                          SliceEnd end) {
  if constexpr (AddsPairs<Dot>) {
    multiply_slice_in_pairs<Dot>(block, pass, columns, end);
  } else if constexpr (OffsetsLeft<Dot>) {
    multiply_slice_with_offset<Dot>(block, pass, columns, end);
  } else {
    multiply_slice<Dot>(block, pass, columns, end);
  }
}

// A slice is either several whole segments, or one piece of a segment.
struct Slicing {
  explicit Slicing(int64_t depth)
      : pieces(std::max<int64_t>(ceil_div(depth, kSliceDepth * 3 / 2), 1)),
        piece_depth(round_up(ceil_div(depth, pieces), 4)),
        segments(std::max<int64_t>(kSliceDepth / std::max<int64_t>(depth, 1), 1)) {}

  int64_t pieces, piece_depth, segments;
};

// The panel that starts at `column`.
template <class Dot>
HWY_INLINE void multiply_panel(const ProductBlock& block, const Slicing& slicing, int64_t column) {
  using Word = typename Dot::Word;
  using Sum = typename Dot::Sum;
  const PostOps& post_ops = block.post_ops;
  const auto at_column = [&](const void* row) {
    return row != nullptr ? static_cast<const Sum*>(row) + column : nullptr;
  };
  const bool is_rescaled = std::is_integral_v<Sum> && block.rescale != nullptr;
  const int64_t columns = std::min(kPanelWidth, block.columns - column);
  TilePassOf<Dot> pass = {
      .weights = reinterpret_cast<const Word*>(block.weights) + column * block.segments * block.depth,
      .bias = at_column(post_ops.bias),
      .addend = at_column(post_ops.residual),
      .out = static_cast<Sum*>(block.out) + (is_rescaled ? 0 : column),
      .stride = block.out_stride,
      .last_lanes = (columns - 1) % kLanes + 1};

  for (int64_t segment = 0; segment < block.segments; segment += slicing.segments) {
    pass.rows = block.rows + segment * kTileRows;
    pass.segments = std::min(slicing.segments, block.segments - segment);
    for (int64_t piece = 0; piece < slicing.pieces; ++piece) {
      const int64_t first = std::min(piece * slicing.piece_depth, block.depth);
      pass.first = block.depth_offset + first;
      pass.depth = std::min(slicing.piece_depth, block.depth - first);

      const bool is_last = segment + pass.segments == block.segments && piece == slicing.pieces - 1;
      if (is_last && is_rescaled) {
        PanelRescaler rescaler(*block.rescale, column, columns);
        run_slice<Dot>(block, pass, columns, {.rescaler = &rescaler});
      } else {
        pass.bounds = is_last ? post_ops.bounds : ir::Bounds();
        run_slice<Dot>(block, pass, columns, {.activation = is_last ? post_ops.activation : ir::Op::kCast});
      }
      // The next slice goes on from these sums.
      pass.weights += pass.segments * pass.depth * kPanelWidth;
      pass.bias = nullptr;
      pass.addend = pass.out;
    }
  }
}

// A product kernel, made from its innermost step.
template <class Dot>
void multiply(const ProductBlock& block) {
  const Slicing slicing(block.depth);
  for (int64_t column = 0; column < block.columns; column += kPanelWidth)
    multiply_panel<Dot>(block, slicing, column);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
