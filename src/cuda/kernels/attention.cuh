// softmax(scale q k + bias) v with no scores in memory. A block takes 16 * kRows queries and 64 columns of
// the result, and goes through the keys 64 at a time, rescaling its sums when the largest score grows.

constexpr int kSide = 64;
/// A row of a tile in shared memory. The extra pack puts neighbouring rows into different banks.
using TileRow = Pack<float, 4>[kSide / 4 + 1];

struct Matrix {
  const float* data;
  int row_stride;
  int column_stride;
};

struct Mask {
  const Bool* data;
  int row_stride;
  int column_stride;
};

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
  Mask mask;
  float* y;
  int y_row_stride;
  int queries;
  int keys;
  int depth;
  int width;
  float scale;
};

template <int kRows, bool kIsAligned, bool kHasBias, bool kHasMask, bool kZeroesNans>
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
#pragma unroll
  for (int r = 0; r < kRows; ++r) maxima[r] = -infinity();

  for (int first_key = 0; first_key < in.keys; first_key += kSide) {
    // The scores of this tile of keys.
    float scores[kRows][4] = {};
    for (int start = 0; start < in.depth; start += kSide) {
      __syncthreads();
      load_tile<16 * kRows, kIsAligned>(left, in.q, first_query, start, in.queries, in.depth);
      load_tile<kSide, kIsAligned>(right, in.k, first_key, start, in.keys, in.depth);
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
    load_tile<kSide, kIsAligned>(right, in.v, first_key, first_column, in.keys, in.width);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int query = op_min(first_query + thread_row + 16 * r, in.queries - 1);
      float maximum = maxima[r];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int key = first_key + thread_column + 16 * j;
        const float bias = kHasBias && key < in.keys ? in.bias.data[query * in.bias.row_stride + key] : 0;
        if (kHasMask && key < in.keys && in.mask.data[query * in.mask.row_stride + key].bits == 0)
          scores[r][j] = 0;
        scores[r][j] = key < in.keys ? fma(scores[r][j], in.scale, bias) : -infinity();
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
    for (int pack = 0; pack < (op_min(kSide, in.keys - first_key) + 3) / 4; ++pack) {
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
    const auto result =
        make_pack<4>([&](int j) { return kZeroesNans && !(total > 0) ? 0 : sums[r][j] / total; });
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
