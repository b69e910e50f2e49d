// What the reference evaluator does to single elements. Operations take float, double, Int64 or UInt64.

template <class T>
constexpr bool kIsFloat = kIsSame<T, float> || kIsSame<T, double>;

inline float infinity() { return __int_as_float(0x7F800000); }

struct Bool {
  unsigned char bits;
  int value() const { return bits != 0; }
  template <class T>
  static Bool of(T x) {
    return {x != 0};
  }
};

struct BFloat16 {
  unsigned short bits;
  float value() const { return __int_as_float(static_cast<unsigned>(bits) << 16); }
  static BFloat16 of(float x) {
    const unsigned wide = __float_as_int(x);
    constexpr unsigned kQuietNanBit = 0x40;
    if (x != x) return {static_cast<unsigned short>(wide >> 16 | kQuietNanBit)};
    // To nearest, with ties to even.
    const unsigned rounded = wide + 0x7FFF + (wide >> 16 & 1);
    return {static_cast<unsigned short>(rounded >> 16)};
  }
};

struct Float16 {
  unsigned short bits;
#ifdef __CUDA_ARCH__
  float value() const {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
  static Float16 of(float x) {
    unsigned short narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return {narrow};
  }
#else
  float value() const { return __builtin_bit_cast(_Float16, bits); }
  static Float16 of(float x) { return {__builtin_bit_cast(unsigned short, static_cast<_Float16>(x))}; }
#endif
};

template <class T>
constexpr bool kIsWrapped = kIsSame<T, Bool> || kIsSame<T, BFloat16> || kIsSame<T, Float16>;

template <class To, class From>
To convert(From x) {
  if constexpr (kIsSame<To, From>) {
    return x;
  } else if constexpr (kIsWrapped<From>) {
    return convert<To>(x.value());
  } else if constexpr (kIsWrapped<To>) {
    return To::of(x);
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    constexpr To kLeast = To(-1) < To(1) ? static_cast<To>(UInt64{1} << (8 * sizeof(To) - 1)) : 0;
    if (x != x) return 0;
    if (x >= From(0x1p63)) return kIsSame<To, UInt64> && x < From(0x1p64) ? static_cast<To>(x) : To(~kLeast);
    return x < From(-0x1p63) ? kLeast : static_cast<To>(static_cast<Int64>(x));
  } else {
    return static_cast<To>(x);
  }
}

/// Integers wrap, which only unsigned arithmetic may do.
template <class T>
auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else {
    return static_cast<UInt64>(x);
  }
}

template <class T>
T magnitude(T a) {
  if constexpr (kIsFloat<T>) {
    return fabs(a);
  } else {
    return a > 0 ? a : -wrapping(a);
  }
}

template <class T>
T quotient(T a, T b) {
  return kIsSame<T, Int64> && b == T(-1) ? T(-wrapping(a)) : a / b;
}

template <class T>
T remainder_of(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return kIsSame<T, Int64> && b == T(-1) ? 0 : a % b;
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(base, exponent);
  } else {
    if (kIsSame<T, Int64> && static_cast<Int64>(exponent) < 0) {
      if (base != 1 && base != T(-1)) return 0;
      return (exponent & 1) != 0 ? base : 1;
    }
    UInt64 result = 1;
    UInt64 square = base;
    for (; exponent != 0; exponent >>= 1) {
      if ((exponent & 1) != 0) result *= square;
      square *= square;
    }
    return result;
  }
}

/// Zeros and NaNs pass unchanged.
template <class T>
T sign_of(T a) {
  if (a == 0 || a != a) return a;
  return a > 0 ? T(1) : T(-1);
}

// Each has the name of its operation in the IR.
#define UNARY(name, result) \
  template <class T>        \
  T op_##name(T a) {        \
    return result;          \
  }
#define BINARY(name, result) \
  template <class T>         \
  T op_##name(T a, T b) {    \
    return result;           \
  }
// clang-format off
BINARY(add, wrapping(a) + wrapping(b))
BINARY(sub, wrapping(a) - wrapping(b))
BINARY(mul, wrapping(a) * wrapping(b))
BINARY(div, quotient(a, b))
BINARY(remainder, remainder_of(a, b))
BINARY(pow, power(a, b))
BINARY(and, a & b)
BINARY(or, a | b)
BINARY(xor, a ^ b)
BINARY(shift_left, wrapping(b) < 64 ? wrapping(a) << b : 0)
// A shift by 64 is undefined, so two shifts move everything out and leave the sign.
BINARY(shift_right, wrapping(b) < 64 ? a >> b : a >> 63 >> 1)
BINARY(min, a < b || a != a ? a : b)
BINARY(max, a > b || a != a ? a : b)
BINARY(equal, a == b)
BINARY(less, a < b)
BINARY(less_equal, a <= b)

template <class T> T op_select(T condition, T yes, T no) { return condition != 0 ? yes : no; }
template <class T> T op_clamp(T a, float low, float high) { return op_min<T>(op_max<T>(a, low), high); }
template <class T> T op_saturate(T a, float low, float high) { return a == a ? op_clamp(a, low, high) : T(low); }

UNARY(neg, -wrapping(a))
UNARY(abs, magnitude(a))
UNARY(sign, sign_of(a))
UNARY(floor, floor(a))
UNARY(ceil, ceil(a))
UNARY(round, rint(a))
UNARY(sqrt, sqrt(a))
UNARY(exp, exp(a))
UNARY(log, log(a))
UNARY(expm1, expm1(a))
UNARY(log1p, log1p(a))
UNARY(erf, erf(a))
UNARY(sin, sin(a))
UNARY(cos, cos(a))
UNARY(tan, tan(a))
UNARY(asin, asin(a))
UNARY(acos, acos(a))
UNARY(atan, atan(a))
UNARY(sinh, sinh(a))
UNARY(cosh, cosh(a))
UNARY(tanh, tanh(a))
UNARY(asinh, asinh(a))
UNARY(acosh, acosh(a))
UNARY(atanh, atanh(a))
UNARY(sigmoid, 1 / (1 + exp(-a)))
UNARY(gelu, a / 2 * erfc(a * T(-0.70710678118654752440)))
UNARY(gelu_tanh, a * op_sigmoid(T(1.59576912160573071176) * (a + T(0.044715) * a * a * a)))
UNARY(silu, a * op_sigmoid(a))
UNARY(hard_swish, a * op_clamp(a / 6 + T(0.5), 0, 1))
// clang-format on
