// Reductions, softmax and layer norm.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// The operations that a Reducer can apply.

struct Add {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Vec combine(Vec a, Vec b) { return a + b; }
};
struct Multiply {
  static constexpr float kIdentity = 1;
  static HWY_INLINE Vec combine(Vec a, Vec b) { return a * b; }
};
struct Min {
  static constexpr float kIdentity = INFINITY;
  static HWY_INLINE Vec combine(Vec a, Vec b) { return minimum(a, b); }
};
struct Max {
  static constexpr float kIdentity = -INFINITY;
  static HWY_INLINE Vec combine(Vec a, Vec b) { return maximum(a, b); }
};
// It may drop a NaN.
struct QuickMax {
  static constexpr float kIdentity = -INFINITY;
  static HWY_INLINE Vec combine(Vec a, Vec b) { return hn::Max(a, b); }
};

template <class Operation>
struct Reducer : Operation {
  using Operation::combine;
  using Operation::kIdentity;

  // Combines the vectors `term(i)` for each i below `count`. Four chains hide the latency, and chunks make
  // the rounding error of a long sum grow slowly.
  template <class Term>
  static HWY_INLINE Vec over_terms(int64_t count, const Term& term) {
    constexpr int64_t kChunk = 1024;
    const Vec identity = splat(kIdentity);
    Vec total = identity;
    for (int64_t i = 0; i < count;) {
      const int64_t end = std::min(count, i + kChunk);
      Vec chains[4] = {identity, identity, identity, identity};
      for (; i + 4 <= end; i += 4) {
        chains[0] = combine(chains[0], term(i));
        chains[1] = combine(chains[1], term(i + 1));
        chains[2] = combine(chains[2], term(i + 2));
        chains[3] = combine(chains[3], term(i + 3));
      }
      for (; i < end; ++i) chains[0] = combine(chains[0], term(i));
      total = combine(total, combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])));
    }
    return total;
  }

  // Combines `term(index, lanes)` for each vector of a row of `count` elements, lane by lane.
  template <class Term>
  static HWY_INLINE Vec over_row(int64_t count, const Term& term) {
    const int64_t vectors = count / kLanes;
    const Vec result = over_terms(vectors, [&](int64_t i) HWY_ATTR { return term(i * kLanes, AllLanes()); });
    if (count % kLanes == 0) return result;
    return combine(result, term(vectors * kLanes, FirstLanes{count % kLanes}));
  }

  static HWY_INLINE float reduce_row(const float* x, int64_t count) {
    const auto load = [&](int64_t i, auto lanes) HWY_ATTR { return lanes.load_or(x + i, splat(kIdentity)); };
    const Vec result = over_row(count, load);
    if constexpr (std::is_same_v<Operation, Add>) return sum_of_lanes(result);
    float lanes[kLanes];
    AllLanes::store(result, lanes);
    return hn::GetLane(over_terms(kLanes, [&](int64_t i) HWY_ATTR { return splat(lanes[i]); }));
  }
};

template <class Body>
HWY_INLINE void with_reducer(ir::Reduction::Kind kind, const Body& body) {
  switch (kind) {
    case ir::Reduction::kMax: return body(Reducer<Max>());
    case ir::Reduction::kMin: return body(Reducer<Min>());
    case ir::Reduction::kProduct: return body(Reducer<Multiply>());
    case ir::Reduction::kSum:
    case ir::Reduction::kMean: return body(Reducer<Add>());
  }
}

void reduce_rows(ir::Reduction::Kind kind, const float* x, int64_t rows, int64_t count, float* out) {
  const float divisor = kind == ir::Reduction::kMean ? static_cast<float>(count) : 1;
  with_reducer(kind, [&](auto reducer) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) out[row] = reducer.reduce_row(x + row * count, count) / divisor;
  });
}

void reduce_columns(ir::Reduction::Kind kind, const float* x, int64_t count, int64_t stride, int64_t columns,
                    float* out) {
  const Vec divisor = splat(kind == ir::Reduction::kMean ? static_cast<float>(count) : 1);
  with_reducer(kind, [&](auto reducer) HWY_ATTR {
    for_each_vector(columns, [&](int64_t column, auto lanes) HWY_ATTR {
      const auto load = [&](int64_t i) HWY_ATTR { return lanes.load(x + i * stride + column); };
      lanes.store(reducer.over_terms(count, load) / divisor, out + column);
    });
  });
}

void sum_byte_columns(const uint8_t* x, int64_t count, int64_t stride, int64_t columns, float divisor,
                      float* out) {
  // Few enough that their lines stay in L1 for the next vector, and that their sums are exact.
  constexpr int64_t kRowsAtOnce = 128;
  std::fill_n(out, columns, 0.0F);
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    const int64_t end = std::min(first + kRowsAtOnce, count);
    const Vec last_divisor = splat(end == count ? divisor : 1);
    for_each_vector(columns, [&](int64_t column, auto lanes) HWY_ATTR {
      IntVec sum = hn::Zero(kInts);
#pragma GCC unroll 4
      for (int64_t row = first; row < end; ++row)
        sum += hn::PromoteTo(kInts, lanes.load(x + row * stride + column));
      lanes.store((lanes.load(out + column) + hn::ConvertTo(kFloats, sum)) / last_divisor, out + column);
    });
  }
}

// The sum of all lanes of `term(index, lanes)` over a row.
template <class Term>
HWY_INLINE float sum_over_row(int64_t count, const Term& term) {
  return sum_of_lanes(Reducer<Add>::over_row(count, term));
}

// In every lane. A NaN that this drops still reaches softmax's sum, and so the whole row.
HWY_INLINE Vec max_for_softmax(const float* x, int64_t count) {
  Vec maxima = splat(-INFINITY);
  for_each_vector(
      count, [&](int64_t i, auto lanes) HWY_ATTR { maxima = hn::Max(maxima, lanes.load_or(x + i, maxima)); });
  return hn::MaxOfLanes(kFloats, maxima);
}

void softmax(const float* x, int64_t rows, int64_t count, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vec row_max = max_for_softmax(x, count);
    const float sum = sum_over_row(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec power = exp_of_nonpositive(lanes.load(x + i) - row_max);
      lanes.store(power, out + i);
      return lanes.zero_rest(power);
    });
    const Vec factor = splat(1 / sum);
    for_each_vector(
        count, [&](int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(out + i) * factor, out + i); });
    x += count;
    out += count;
  }
}

// The largest terms are counted apart from the others, so that a logarithm near 0 keeps its digits.
void log_softmax(const float* x, int64_t rows, int64_t count, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vec row_max = max_for_softmax(x, count);
    Vec maxima_seen = splat(0);
    const float others = sum_over_row(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec shifted = lanes.load_or(x + i, splat(-INFINITY)) - row_max;
      const auto is_max = hn::Eq(shifted, splat(0));
      maxima_seen += hn::IfThenElseZero(is_max, splat(1));
      return hn::IfThenZeroElse(is_max, exp_of_nonpositive(shifted));
    });
    const Vec log_of_sum = splat(std::log1p(sum_of_lanes(maxima_seen) - 1 + others));
    for_each_vector(count, [&](int64_t i, auto lanes)
                               HWY_ATTR { lanes.store(lanes.load(x + i) - row_max - log_of_sum, out + i); });
    x += count;
    out += count;
  }
}

void layer_norm(const float* x, int64_t rows, int64_t count, const float* scale, const float* shift,
                ir::Norm norm, float* out) {
  const auto size = static_cast<float>(count);
  for (int64_t row = 0; row < rows; ++row) {
    // Two passes, because the mean of squares less the squared mean cancels badly when the mean is large.
    const Vec mean = splat(norm.centres ? Reducer<Add>::reduce_row(x, count) / size : 0);
    const float squares = sum_over_row(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec centred = lanes.zero_rest(lanes.load(x + i) - mean);
      return centred * centred;
    });
    const Vec factor = splat(1 / std::sqrt(squares / size + norm.epsilon));
    for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec normalised = (lanes.load(x + i) - mean) * factor;
      lanes.store(hn::MulAdd(normalised, lanes.load(scale + i), lanes.load(shift + i)), out + i);
    });
    x += count;
    out += count;
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
