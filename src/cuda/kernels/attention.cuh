// softmax(scale q k + bias) v with no scores in memory. A block takes 16 * kRows queries and 64 columns of
// the result, and goes through the keys 64 at a time, rescaling its sums when the largest score grows.

constexpr int kSide = 64;
/// A row of a tile in shared memory. The extra pack puts neighbouring rows into different banks.
using TileRow = Pack<float, 4>[kSide / 4 + 1];

template <class T>
struct MatrixOf {
  const T* data;
  int row_stride;
  int column_stride;

  T at(int row, int column) const { return data[row * row_stride + column * column_stride]; }
};
using Matrix = MatrixOf<float>;

/// Zeros stand for what lies outside `rows` by `columns`.
template <int kHeight, bool kIsAligned>
void load_tile(TileRow* tile, Matrix from, int top, int left, int rows, int columns) {
  const int pack = threadIdx.x % 16;
  const int column = left + 4 * pack;
#pragma unroll
  for (int i = 0; i < kHeight / 16; ++i) {
    const int row = 16 * i + threadIdx.x / 16;
    Pack<float, 4> values = {};
    if (top + row < rows && column < columns) {
      const float* start = from.data + (top + row) * from.row_stride + column * from.column_stride;
      if constexpr (kIsAligned) {
        values = read<4>(start);
      } else {
        values = make_pack<4>(
            [&](int lane) { return column + lane < columns ? start[lane * from.column_stride] : 0; });
      }
    }
    tile[row][pack] = values;
  }
}

/// Over the 16 threads that share a query.
template <class Combine>
float reduce_over_keys(float value, const Combine& combine) {
#pragma unroll
  for (int half = 8; half > 0; half /= 2) value = combine(value, __shfl_xor_sync(~0U, value, half));
  return value;
}

struct Head {
  Matrix q;
  /// Its rows are keys.
  Matrix k;
  Matrix v;
  Matrix bias;
  MatrixOf<Bool> mask;
  MatrixOf<Int64> borders;
  Matrix sink;
  float* y;
  int y_row_stride;
  int queries;
  int keys;
  int depth;
  int width;
  float scale;
  float cap;
};

struct Span {
  int first;
  int end;
};

inline Span span_of(const Head& in, int query) {
  const auto border = [&](int i) {
    return static_cast<int>(op_min(op_max(in.borders.at(query, i), Int64{0}), Int64{in.keys}));
  };
  return {border(0), border(1)};
}

/// The keys that any of `count` queries sees.
inline Span span_of_block(const Head& in, int first_query, int count) {
  Span all = {in.keys, 0};
  for (int query = first_query; query < op_min(first_query + count, in.queries); ++query) {
    const Span own = span_of(in, query);
    if (own.first < own.end) all = {op_min(all.first, own.first), op_max(all.end, own.end)};
  }
  return all;
}

template <bool kIsCapped, bool kHasBias, bool kHasMask, int kRegionBorders>
float score_of(const Head& in, float product, int query, int key) {
  int row = kRegionBorders > 0 ? 0 : query;
#pragma unroll
  for (int i = 0; i < kRegionBorders; ++i) row += key < in.borders.at(query, i) ? 1 << i : 0;
  const float bias = kHasBias ? in.bias.at(row, key) : 0;
  if (kHasMask && in.mask.at(row, key).bits == 0) return kHasBias ? bias : -infinity();
  return kIsCapped ? fma(tanh(product * in.scale), in.cap, bias) : fma(product, in.scale, bias);
}

template <int kRows, bool kIsAligned, bool kIsCapped, bool kHasBias, bool kHasMask, bool kHasSpan,
          int kRegionBorders, bool kHasSink, bool kZeroesMaskedRows, bool kZeroesNans>
void attend(const Head& in, int query_block, int column_block) {
  // It holds queries, and then the weights of the values.
  __shared__ TileRow left[16 * kRows];
  // It holds keys, and then values.
  __shared__ TileRow right[kSide];
  const int thread_column = threadIdx.x % 16;
  const int thread_row = threadIdx.x / 16;
  const int first_query = query_block * 16 * kRows;
  const int first_column = column_block * kSide;
  float sums[kRows][4] = {};
  float totals[kRows] = {};
  float maxima[kRows];
  Span spans[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const int query = op_min(first_query + thread_row + 16 * r, in.queries - 1);
    spans[r] = kHasSpan ? span_of(in, query) : Span{0, in.keys};
    // The sink is the first key, and one of the query's threads counts its weight.
    maxima[r] = kHasSink ? in.sink.at(query, 0) : -infinity();
    if (kHasSink && thread_column == 0 && maxima[r] != -infinity()) totals[r] = 1;
  }

  const Span seen = kHasSpan ? span_of_block(in, first_query, 16 * kRows) : Span{0, in.keys};
  for (int first_key = seen.first; first_key < seen.end; first_key += kSide) {
    // The scores of this tile of keys.
    float scores[kRows][4] = {};
    for (int start = 0; start < in.depth; start += kSide) {
      __syncthreads();
      load_tile<16 * kRows, kIsAligned>(left, in.q, first_query, start, in.queries, in.depth);
      load_tile<kSide, kIsAligned>(right, in.k, first_key, start, seen.end, in.depth);
      __syncthreads();
#pragma unroll 4
      for (int pack = 0; pack < (op_min(kSide, in.depth - start) + 3) / 4; ++pack) {
        const auto keys = make_pack<4>([&](int j) { return right[thread_column + 16 * j][pack]; });
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          const Pack<float, 4> query = left[thread_row + 16 * r][pack];
#pragma unroll
          for (int i = 0; i < 16; ++i)
            scores[r][i % 4] = fma(query.lane[i / 4], keys.lane[i % 4].lane[i / 4], scores[r][i % 4]);
        }
      }
    }

    // The online softmax: the sums so far are rescaled to the new maximum.
    __syncthreads();
    load_tile<kSide, kIsAligned>(right, in.v, first_key, first_column, seen.end, in.width);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int query = op_min(first_query + thread_row + 16 * r, in.queries - 1);
      float maximum = maxima[r];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int key = first_key + thread_column + 16 * j;
        const bool is_seen = key >= spans[r].first && key < spans[r].end;
        scores[r][j] =
            is_seen ? score_of<kIsCapped, kHasBias, kHasMask, kRegionBorders>(in, scores[r][j], query, key)
                    : -infinity();
        maximum = fmax(maximum, scores[r][j]);
      }
      maximum = reduce_over_keys(maximum, [](float a, float b) { return fmax(a, b); });
      // While every key so far is masked, there is nothing to subtract.
      const float base = maximum == -infinity() ? 0 : maximum;
      const float rescale = exp(maxima[r] - base);
      maxima[r] = maximum;
      totals[r] *= rescale;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float weight = exp(scores[r][j] - base);
        left[thread_row + 16 * r][thread_column / 4 + 4 * j].lane[thread_column % 4] = weight;
        totals[r] += weight;
        sums[r][j] *= rescale;
      }
    }

    // The values, times their weights.
    __syncthreads();
#pragma unroll 4
    for (int pack = 0; pack < (op_min(kSide, seen.end - first_key) + 3) / 4; ++pack) {
      const auto values = make_pack<4>([&](int i) { return right[4 * pack + i][thread_column]; });
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Pack<float, 4> weights = left[thread_row + 16 * r][pack];
#pragma unroll
        for (int i = 0; i < 16; ++i)
          sums[r][i % 4] = fma(weights.lane[i / 4], values.lane[i / 4].lane[i % 4], sums[r][i % 4]);
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const float total = reduce_over_keys(totals[r], [](float a, float b) { return a + b; });
    const int query = first_query + thread_row + 16 * r;
    const int column = first_column + 4 * thread_column;
    if (query >= in.queries || column >= in.width) continue;
    const bool is_zero = (kZeroesNans && !(total > 0)) || (kZeroesMaskedRows && total == 0);
    const auto result = make_pack<4>([&](int j) { return is_zero ? 0 : sums[r][j] / total; });
    float* const to = in.y + query * in.y_row_stride + column;
    if constexpr (kIsAligned) {
      write(to, result);
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (column + j < in.width) to[j] = result.lane[j];
      }
    }
  }
}
