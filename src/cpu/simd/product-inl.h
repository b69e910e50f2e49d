// The loops around a tile. A block is taken panel by panel, and a panel slice by slice in depth. Each slice
// stays in the cache while all the block's tiles pass over it.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// A slice fits L1. But AVX-512's would be so shallow that loading and storing the sums takes a twentieth of
// the time, and its tile reads weights slowly enough for L2.
constexpr int64_t kSliceBytes = HWY_TARGET <= HWY_AVX3 ? 128 << 10 : 16 << 10;
// In words.
constexpr int64_t kSliceDepth = kSliceBytes / (kPanelWidth * sizeof(int32_t));

// Four passes in a row fetch a quarter of the next slice each.
template <class Word, class Sum>
HWY_INLINE const Word* share_of_next_slice(const TilePass<Word, Sum>& pass, int64_t pass_number) {
  const int64_t slice_words = pass.segments * pass.depth * kPanelWidth;
  return pass.weights + slice_words + pass_number % 4 * (slice_words / 4);
}

// Takes every tile of the block over the slice that `pass` describes. Only a panel's last slice has an
// activation.
template <class Dot>
void multiply_slice(const ProductBlock& block, TilePassOf<Dot> pass, int64_t columns, ir::Op activation) {
  const TileFunctions<Dot>& functions = tile_functions<Dot>(columns);
  int64_t rows_left = block.row_count;
  for (int64_t tile = 0; rows_left > 0; ++tile) {
    // A tile of few rows waits for its own sums, so the last two share their rows if the table is a plain
    // list.
    const bool shares = block.segments == 1 && rows_left > kTileRows && rows_left < 2 * kTileRows - 2;
    const int64_t rows = shares ? (rows_left + 1) / 2 : std::min(kTileRows, rows_left);
    pass.prefetch = share_of_next_slice(pass, tile);
    functions[rows - 1](pass);
    if constexpr (std::is_same_v<typename Dot::Sum, float>) {
      if (activation != ir::Op::kCast) activate(activation, pass.out, rows, pass.stride, columns, pass.out);
    }
    pass.out += rows * pass.stride;
    if (pass.addend != nullptr) pass.addend += rows * pass.stride;
    pass.rows += block.segments * rows;
    rows_left -= rows;
  }
}

// The same for a Dot that offsets the left factor. What the offset takes from each column joins its bias.
template <class Dot>
void multiply_slice_with_offset(const ProductBlock& block, TilePassOf<Dot> pass, int64_t columns) {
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
  multiply_slice<Dot>(block, pass, columns, ir::Op::kCast);
}

// A slice is either several whole segments, or one piece of a segment.
struct Slicing {
  Slicing(int64_t all_segments, int64_t depth)
      : pieces(std::max<int64_t>(ceil_div(depth, kSliceDepth * 3 / 2), 1)),
        piece_depth(round_up(ceil_div(depth, pieces), 4)),
        segments(std::max<int64_t>(kSliceDepth / std::max<int64_t>(depth, 1), 1)) {
    // Each slice fetches as much of the next as it has itself, so they should be alike.
    segments = ceil_div(all_segments, ceil_div(all_segments, segments));
  }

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
  const int64_t columns = std::min(kPanelWidth, block.columns - column);
  TilePassOf<Dot> pass = {
      .weights = reinterpret_cast<const Word*>(block.weights) + column * block.segments * block.depth,
      .bias = at_column(post_ops.bias),
      .addend = at_column(post_ops.residual),
      .out = static_cast<Sum*>(block.out) + column,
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
      pass.bounds = is_last ? post_ops.bounds : ir::Bounds();
      if constexpr (OffsetsLeft<Dot>) {
        multiply_slice_with_offset<Dot>(block, pass, columns);
      } else {
        multiply_slice<Dot>(block, pass, columns, is_last ? post_ops.activation : ir::Op::kCast);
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
  const Slicing slicing(block.segments, block.depth);
  for (int64_t column = 0; column < block.columns; column += kPanelWidth)
    multiply_panel<Dot>(block, slicing, column);
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
