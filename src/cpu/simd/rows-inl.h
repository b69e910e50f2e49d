// Reductions, softmax and layer norm.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

using Kind = ir::Reduction::Kind;

template <Kind kKind, bool kMayDropNan = false>
struct Combiner {
  static constexpr float kIdentity = kKind == Kind::kMax       ? -INFINITY
                                     : kKind == Kind::kMin     ? INFINITY
                                     : kKind == Kind::kProduct ? 1
                                                               : 0;

  static HWY_INLINE Vec combine(Vec a, Vec b) {
    if constexpr (kKind == Kind::kMax) return kMayDropNan ? hn::Max(a, b) : maximum(a, b);
    if constexpr (kKind == Kind::kMin) return minimum(a, b);
    return kKind == Kind::kProduct ? a * b : a + b;
  }

  // Combines `term(i)` for each i below `count`: four chains to hide latency, and in blocks so that
  // the rounding error of a long sum grows slowly.
  template <class Term>
  static HWY_INLINE Vec over(int64_t count, const Term& term) {
    constexpr int64_t kBlock = 1024;
    Vec total = splat(kIdentity);
    for (int64_t i = 0; i < count;) {
      const int64_t end = std::min(count, i + kBlock);
      Vec a = splat(kIdentity), b = a, c = a, d = a;
      for (; i + 4 <= end; i += 4) {
        a = combine(a, term(i)), b = combine(b, term(i + 1));
        c = combine(c, term(i + 2)), d = combine(d, term(i + 3));
      }
      for (; i < end; ++i) a = combine(a, term(i));
      total = combine(total, combine(combine(a, b), combine(c, d)));
    }
    return total;
  }

  // Combines `term(index, lanes)` over a row, lane by lane.
  template <class Term>
  static HWY_INLINE Vec along(int64_t count, const Term& term) {
    const int64_t whole = count / kLanes;
    const Vec result = over(whole, [&](int64_t i) HWY_ATTR { return term(i * kLanes, Whole()); });
    return count % kLanes == 0 ? result : combine(result, term(whole * kLanes, Part{count % kLanes}));
  }

  static HWY_INLINE float row(const float* x, int64_t count) {
    const Vec result =
        along(count, [&](int64_t i, auto lanes) HWY_ATTR { return lanes.load_or(x + i, splat(kIdentity)); });
    if constexpr (kKind == Kind::kSum) return sum_of_lanes(result);
    float lanes[kLanes];
    Whole::store(result, lanes);
    return hn::GetLane(over(kLanes, [&](int64_t i) HWY_ATTR { return splat(lanes[i]); }));
  }
};

using Sum = Combiner<Kind::kSum>;

template <class Body>
HWY_INLINE void with_combiner(Kind kind, const Body& body) {
  if (kind == Kind::kMax) return body(Combiner<Kind::kMax>());
  if (kind == Kind::kMin) return body(Combiner<Kind::kMin>());
  if (kind == Kind::kProduct) return body(Combiner<Kind::kProduct>());
  return body(Sum());
}

void reduce_rows(Kind kind, const float* x, int64_t rows, int64_t count, float* out) {
  const float divisor = kind == Kind::kMean ? static_cast<float>(count) : 1;
  with_combiner(kind, [&](auto combiner) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) out[row] = combiner.row(x + row * count, count) / divisor;
  });
}

void reduce_columns(Kind kind, const float* x, int64_t count, int64_t stride, int64_t columns, float* out) {
  const Vec divisor = splat(kind == Kind::kMean ? static_cast<float>(count) : 1);
  with_combiner(kind, [&](auto combiner) HWY_ATTR {
    for_each_vector(columns, [&](int64_t column, auto lanes) HWY_ATTR {
      const Vec result =
          combiner.over(count, [&](int64_t i) HWY_ATTR { return lanes.load(x + i * stride + column); });
      lanes.store(result / divisor, out + column);
    });
  });
}

// The largest terms are counted apart, so that a logarithm near 0 keeps its digits.
void log_softmax_row(const float* x, int64_t count, Vec top, float* out) {
  Vec ties = splat(0);
  const float rest = sum_of_lanes(Sum::along(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec shifted = lanes.load_or(x + i, splat(-INFINITY)) - top;
    const auto is_top = hn::Eq(shifted, splat(0));
    ties += hn::IfThenElseZero(is_top, splat(1));
    return hn::IfThenZeroElse(is_top, exp_of_nonpositive(shifted));
  }));
  const Vec log = splat(std::log1p(sum_of_lanes(ties) - 1 + rest));
  for_each_vector(
      count, [&](int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(x + i) - top - log, out + i); });
}

void softmax(const float* x, int64_t rows, int64_t count, bool log, float* out) {
  for (; rows > 0; --rows, x += count, out += count) {
    // A NaN that this maximum drops still reaches the sum, and so the whole row.
    Vec top = splat(-INFINITY);
    for_each_vector(count,
                    [&](int64_t i, auto lanes) HWY_ATTR { top = hn::Max(top, lanes.load_or(x + i, top)); });
    top = hn::MaxOfLanes(kTag, top);
    if (log) {
      log_softmax_row(x, count, top, out);
      continue;
    }
    const float sum = sum_of_lanes(Sum::along(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec power = exp_of_nonpositive(lanes.load(x + i) - top);
      lanes.store(power, out + i);
      return lanes.zero_rest(power);
    }));
    const Vec factor = splat(1 / sum);
    for_each_vector(
        count, [&](int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(out + i) * factor, out + i); });
  }
}

void layer_norm(const float* x, int64_t rows, int64_t count, const float* scale, const float* shift,
                float epsilon, float* out) {
  const auto size = static_cast<float>(count);
  for (; rows > 0; --rows, x += count, out += count) {
    // Two passes: the mean of squares less the squared mean cancels badly when the mean is large.
    const Vec mean = splat(Sum::row(x, count) / size);
    const float squares = sum_of_lanes(Sum::along(count, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec centred = lanes.zero_rest(lanes.load(x + i) - mean);
      return centred * centred;
    }));
    const Vec factor = splat(1 / std::sqrt(squares / size + epsilon));
    for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(
          hn::MulAdd((lanes.load(x + i) - mean) * factor, lanes.load(scale + i), lanes.load(shift + i)),
          out + i);
    });
  }
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
