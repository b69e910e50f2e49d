// softmax(scale q k + bias) v with no scores in memory. A block takes 16 * kRows queries and 64 columns of
// the result, and goes through the keys 64 at a time, rescaling its sums when the largest score grows.

constexpr int kSide = 64;
/// The 4 more put the rows that neighbouring threads read in different banks.
using Tile = Pack<float, 4>[kSide / 4 + 1];

struct Matrix {
  const float* data;
  int row_stride, column_stride;
};

struct Mask {
  const Bool* data;
  int row_stride, column_stride;
};

/// Zeros stand for what lies outside `rows` by `columns`.
template <int kHeight, bool kIsAligned>
void fill(Tile* tile, Matrix from, int top, int left, int rows, int columns) {
  const int pack = threadIdx.x % 16, column = left + 4 * pack;
#pragma unroll
  for (int i = 0; i < kHeight / 16; ++i) {
    const int row = 16 * i + threadIdx.x / 16;
    Pack<float, 4> values = {};
    if (top + row < rows && column < columns) {
      const float* start = from.data + (top + row) * from.row_stride + column * from.column_stride;
      values = kIsAligned ? read<4>(start) : make_pack<4>([&](int lane) {
        return column + lane < columns ? start[lane * from.column_stride] : 0;
      });
    }
    tile[row][pack] = values;
  }
}

/// Over the 16 threads that share a query.
template <class Combine>
float across_keys(float value, const Combine& combine) {
#pragma unroll
  for (int half = 8; half > 0; half /= 2) value = combine(value, __shfl_xor_sync(~0U, value, half));
  return value;
}

struct Heads {
  /// The rows of `k` are keys.
  Matrix q, k, v, bias;
  Mask mask;
  float* y;
  int y_row_stride, queries, keys, depth, width;
  float scale;
};

template <int kRows, bool kIsAligned, bool kHasBias, bool kHasMask, bool kZeroesNans>
void attend(const Heads& in, int query_block, int column_block) {
  // Queries and then weights; keys and then values.
  __shared__ Tile left[16 * kRows], right[kSide];
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  const int first_query = query_block * 16 * kRows, first_column = column_block * kSide;
  float sums[kRows][4] = {}, totals[kRows] = {}, tops[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) tops[r] = -infinity();

  for (int first_key = 0; first_key < in.keys; first_key += kSide) {
    float scores[kRows][4] = {};
    for (int start = 0; start < in.depth; start += kSide) {
      __syncthreads();
      fill<16 * kRows, kIsAligned>(left, in.q, first_query, start, in.queries, in.depth);
      fill<kSide, kIsAligned>(right, in.k, first_key, start, in.keys, in.depth);
      __syncthreads();
#pragma unroll 4
      for (int pack = 0; pack < (op_min(kSide, in.depth - start) + 3) / 4; ++pack) {
        const auto keys = make_pack<4>([&](int j) { return right[across + 16 * j][pack]; });
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          const Pack<float, 4> query = left[down + 16 * r][pack];
#pragma unroll
          for (int i = 0; i < 16; ++i)
            scores[r][i % 4] = fma(query.lane[i / 4], keys.lane[i % 4].lane[i / 4], scores[r][i % 4]);
        }
      }
    }

    __syncthreads();
    fill<kSide, kIsAligned>(right, in.v, first_key, first_column, in.keys, in.width);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int query = op_min(first_query + down + 16 * r, in.queries - 1);
      float top = tops[r];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int key = first_key + across + 16 * j;
        const float bias = kHasBias && key < in.keys ? in.bias.data[query * in.bias.row_stride + key] : 0;
        if (kHasMask && key < in.keys && in.mask.data[query * in.mask.row_stride + key].bits == 0)
          scores[r][j] = 0;
        scores[r][j] = key < in.keys ? fma(scores[r][j], in.scale, bias) : -infinity();
        top = fmax(top, scores[r][j]);
      }
      top = across_keys(top, [](float a, float b) { return fmax(a, b); });
      // While every key so far is masked, there is nothing to subtract.
      const float base = top == -infinity() ? 0 : top, shrink = exp(tops[r] - base);
      tops[r] = top, totals[r] *= shrink;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float weight = exp(scores[r][j] - base);
        left[down + 16 * r][across / 4 + 4 * j].lane[across % 4] = weight;
        totals[r] += weight, sums[r][j] *= shrink;
      }
    }

    __syncthreads();
#pragma unroll 4
    for (int pack = 0; pack < (op_min(kSide, in.keys - first_key) + 3) / 4; ++pack) {
      const auto values = make_pack<4>([&](int i) { return right[4 * pack + i][across]; });
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Pack<float, 4> weights = left[down + 16 * r][pack];
#pragma unroll
        for (int i = 0; i < 16; ++i)
          sums[r][i % 4] = fma(weights.lane[i / 4], values.lane[i / 4].lane[i % 4], sums[r][i % 4]);
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const float total = across_keys(totals[r], [](float a, float b) { return a + b; });
    const int query = first_query + down + 16 * r, column = first_column + 4 * across;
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
