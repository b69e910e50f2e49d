// Transcendental functions. The coefficients are minimax fits for relative error. The bounds below are for
// float arithmetic, and a test holds them. NaN and the infinities give what the C library gives.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// The coefficient of the highest power comes first.
template <size_t kCount>
HWY_INLINE Vec polynomial(Vec x, const float (&coefficients)[kCount]) {
  Vec result = splat(coefficients[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < kCount; ++i) result = hn::MulAdd(result, x, splat(coefficients[i]));
  return result;
}

constexpr float kLog2E = 1.44269504F;
// ln 2 comes in two parts, so that a whole number times the first is exact.
constexpr float kLn2High = 0.693145752F;
constexpr float kLn2Low = 1.42860682e-6F;

// e^x = fraction * 2^n, with n in the low bits of `exponent`.
struct SplitPower {
  Vec fraction;
  IntVec exponent;
};

HWY_INLINE SplitPower split_exp(Vec x) {
  constexpr float kSeries[] = {
      0.00138145599F, 0.00836873567F, 0.0416683899F, 0.166665205F, 0.499999934F, 1, 1};
  const Vec biased = hn::MulAdd(x, splat(kLog2E), splat(kRoundingBias));
  const Vec n = biased - splat(kRoundingBias);
  const Vec remainder = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  return {polynomial(remainder, kSeries), hn::BitCast(kInts, biased)};
}

HWY_INLINE Vec power_of_two(IntVec exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<kMantissaBits>(exponent + hn::Set(kInts, kExponentBias)));
}

// Relative error below 3e-7. At the lower limit the power of two becomes 0.
HWY_INLINE Vec exp_of_nonpositive(Vec x) {
  const SplitPower power = split_exp(larger(splat(-88), x));
  return power.fraction * power_of_two(power.exponent);
}

// Relative error below 3e-7. The power of two comes in halves, since 2^128 is not a float.
HWY_INLINE Vec vector_exp(Vec x) {
  const SplitPower power = split_exp(clamp(x, splat(-105), splat(89)));
  const IntVec half = hn::ShiftRight<1>(power.exponent);
  return power.fraction * power_of_two(half) * power_of_two(power.exponent - half);
}

// x P(x^2) / Q(x^2), and exactly 1 or -1 from `limit` on.
template <size_t kCount>
HWY_INLINE Vec odd_rational(Vec x, float limit, const float (&numerator)[kCount],
                            const float (&denominator)[kCount]) {
  const Vec one = splat(1);
  const Vec square = x * x;
  const Vec ratio = x * polynomial(square, numerator) / polynomial(square, denominator);
  const auto is_saturated = hn::Ge(square, splat(limit * limit));
  return hn::IfThenElse(is_saturated, hn::CopySignToAbs(one, x), clamp(ratio, hn::Neg(one), one));
}

// Relative error below 6e-7.
HWY_INLINE Vec vector_erf(Vec x) {
  constexpr float kNumerator[] = {2.0500849e-06F, 0.000284883535F, 0.00376564467F,
                                  0.0527488091F,  0.190407087F,    1.12837915F};
  constexpr float kDenominator[] = {3.80917328e-05F, 0.00116254258F, 0.0149692719F,
                                    0.114109372F,    0.502076628F,   1};
  return odd_rational(x, 3.92F, kNumerator, kDenominator);
}

// Relative error below 6e-7.
HWY_INLINE Vec vector_tanh(Vec x) {
  constexpr float kNumerator[] = {1.33546798e-08F, 2.0609097e-05F, 0.00349558907F, 0.133810265F, 1};
  constexpr float kDenominator[] = {7.77656624e-07F, 0.000328563633F, 0.0258769859F, 0.46714342F, 1};
  return odd_rational(x, 9, kNumerator, kDenominator);
}

// factor / (1 + e^-x). Relative error below 6e-7, in the negative tail too. At the lower limit the power of
// two becomes infinite. Some networks spend a sixth of their time here, so it has a leaner exponential.
HWY_INLINE Vec times_sigmoid(Vec factor, Vec x) {
  constexpr float kSeriesOfNegated[] = {-0.00829031505F, 0.0418979302F, -0.166676357F,
                                        0.499991506F,    -0.999999702F, 1};
  const Vec bounded = clamp(x, splat(-88.8F), splat(88));
  const Vec bias = splat(kRoundingBias + kExponentBias);
  const Vec biased = hn::NegMulAdd(bounded, splat(kLog2E), bias);
  const Vec n = biased - bias;
  const Vec remainder = hn::MulAdd(n, splat(kLn2Low), hn::MulAdd(n, splat(kLn2High), bounded));
  const Vec power = hn::BitCast(kFloats, hn::ShiftLeft<kMantissaBits>(hn::BitCast(kInts, biased)));
  return factor / hn::MulAdd(polynomial(remainder, kSeriesOfNegated), power, splat(1));
}

HWY_INLINE Vec sigmoid(Vec x) { return times_sigmoid(splat(1), x); }
HWY_INLINE Vec silu(Vec x) { return times_sigmoid(x, x); }

// 2^x, where the result is a normal float.
HWY_INLINE Vec exp2_in_range(Vec x) {
  constexpr float kSeries[] = {0.00132764872F, 0.00967554668F, 0.0555071328F,
                               0.240221196F,   0.693146967F,   1.00000007F};
  const Vec biased = x + splat(kRoundingBias);
  const Vec fraction = polynomial(x - (biased - splat(kRoundingBias)), kSeries);
  const auto exponent = hn::ShiftLeft<kMantissaBits>(hn::BitCast(kUnsigneds, biased));
  return hn::BitCast(kFloats, hn::BitCast(kUnsigneds, fraction) + exponent);
}

// max(x, 0) - |x| P(normal < -|x|), with the logarithm of that tail fitted. The error is below 5e-7, and
// down to -6 also below 2e-4 of the result, which a sum of 1 and erf would lose.
HWY_INLINE Vec gelu(Vec x) {
  constexpr float kLog2OfTail[] = {-7.70935418e-07F, 4.27346521e-05F, -0.000804307735F, 0.00810957236F,
                                   -0.0533504978F,   -0.458883316F,   -1.15114945F,     -0.999999069F};
  const Vec end_of_fit = splat(6);
  const Vec magnitude = hn::Abs(x);
  const Vec tail = exp2_in_range(polynomial(smaller(magnitude, end_of_fit), kLog2OfTail));
  // Past the fit the tail counts as 0, so that a huge factor after it finds no remainder.
  const Vec tail_factor = hn::IfThenElseZero(hn::Lt(magnitude, end_of_fit), magnitude);
  const Vec positive_part = x * hn::IfThenElseZero(hn::Gt(x, splat(0)), splat(1));
  return hn::NegMulAdd(tail_factor, tail, positive_part);
}

// (1 + tanh(y)) / 2 is sigmoid(2 y), so these are twice the usual constants.
HWY_INLINE Vec gelu_tanh(Vec x) {
  return times_sigmoid(x, x * hn::MulAdd(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

HWY_INLINE Vec hard_swish(Vec x) {
  return x * clamp(hn::MulAdd(x, splat(1.0F / 6), splat(0.5F)), splat(0), splat(1));
}

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
