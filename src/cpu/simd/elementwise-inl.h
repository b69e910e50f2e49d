// One instruction of a formula over a block of values, and the activations that epilogues share.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

// A function is one long chain of operations, and the processor does not look far enough ahead to overlap
// several. So four vectors go together, and the compiler is asked to interleave them.
template <Vec (*kFunction)(Vec)>
HR_INTERLEAVED void map_rows(const float* x, int64_t rows, int64_t stride, int64_t count, float* out) {
  const auto map_four =
      [](const float* from, int64_t half, float* to) HWY_ATTR __attribute__((always_inline)) {
    const int64_t places[] = {0, kLanes, half, half + kLanes};
    Vec values[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) values[i] = kFunction(Whole::load(from + places[i]));
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) Whole::store(values[i], to + places[i]);
  };
  for (; rows >= 2 && count == 2 * kLanes; rows -= 2, x += 2 * stride, out += 2 * stride)
    map_four(x, stride, out);
  for (; rows > 0; --rows, x += stride, out += stride) {
    int64_t done = 0;
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) map_four(x + done, 2 * kLanes, out + done);
    for_each_vector(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(kFunction(lanes.load(x + done + i)), out + done + i);
    });
  }
}

void activate(Op op, const float* x, int64_t rows, int64_t stride, int64_t count, float* out) {
  switch (op) {
    case Op::kTanh: return map_rows<vector_tanh>(x, rows, stride, count, out);
    case Op::kSigmoid: return map_rows<sigmoid>(x, rows, stride, count, out);
    case Op::kGelu: return map_rows<gelu>(x, rows, stride, count, out);
    case Op::kGeluTanh: return map_rows<gelu_tanh>(x, rows, stride, count, out);
    case Op::kSilu: return map_rows<silu>(x, rows, stride, count, out);
    default: return map_rows<hard_swish>(x, rows, stride, count, out);
  }
}

// Loads of the operands that `function` ignores are optimised away.
template <class Function>
HWY_INLINE void map(const float* const* operands, int64_t count, float* out, Function function) {
  const float *a = operands[0], *b = operands[1], *c = operands[2];
  const auto apply = [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(function(lanes.load(a + i), lanes.load(b + i), lanes.load(c + i)), out + i);
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) apply(i, Whole()), apply(i + kLanes, Whole());
  for (; i < count; i += kLanes) apply(i, Part{std::min(kLanes, count - i)});
}

// What is too rare in models to earn a vector form.
void map_scalars(Op op, const float* a, const float* b, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = op == Op::kPow ? std::pow(a[i], b[i])
                            : static_cast<float>(ir::reference::apply<double>(op, a[i], b[i]));
  }
}

// Highway's functions hold to a few ulp, but only from `low` to `high`.
template <Vec (*kFunction)(Tag, Vec)>
void map_within(float low, float high, Op op, const float* x, int64_t count, float* out) {
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec a = lanes.load_or(x + i, splat(1));
    if (hn::AllTrue(kTag, hn::And(hn::Ge(a, splat(low)), hn::Le(a, splat(high)))))
      return lanes.store(kFunction(kTag, a), out + i);
    map_scalars(op, x + i, x + i, std::min(kLanes, count - i), out + i);
  });
}

void instruction(const ir::Formula::Instruction& step, const float* const* operands, int64_t count,
                 float* out) {
  const Vec zero = splat(0), one = splat(1), low = splat(step.bounds.low), high = splat(step.bounds.high);
#define HR_MAP(expression)         \
  return map(operands, count, out, \
             [&](Vec a, [[maybe_unused]] Vec b, [[maybe_unused]] Vec c) HWY_ATTR { return expression; })
  switch (step.op) {
    case Op::kCast:
      if (step.dtype == DType::kBool) HR_MAP(hn::IfThenZeroElse(hn::Eq(a, zero), one));
      HR_MAP(a);
    case Op::kClamp:
      if (step.bounds.replaces_nan) HR_MAP(saturate(a, low, high));
      HR_MAP(clamp(a, low, high));
    case Op::kNeg: HR_MAP(hn::Neg(a));
    case Op::kAbs: HR_MAP(hn::Abs(a));
    case Op::kSign: HR_MAP(hn::IfThenElse(hn::Gt(hn::Abs(a), zero), hn::CopySignToAbs(one, a), a));
#if HWY_TARGET != HWY_SCALAR  // Its own rounding goes through a 32-bit integer.
    case Op::kFloor: HR_MAP(hn::Floor(a));
    case Op::kCeil: HR_MAP(hn::Ceil(a));
    case Op::kRound: HR_MAP(hn::Round(a));
#endif
    case Op::kSqrt: HR_MAP(hn::Sqrt(a));
    case Op::kExp: HR_MAP(vector_exp(a));
    case Op::kSin: return map_within<hn::Sin>(-39000, 39000, step.op, operands[0], count, out);
    case Op::kCos: return map_within<hn::Cos>(-39000, 39000, step.op, operands[0], count, out);
    case Op::kLog: return map_within<hn::Log>(0x1p-126F, 0x1p127F, step.op, operands[0], count, out);
    case Op::kLog1p: return map_within<hn::Log1p>(0, 0x1p127F, step.op, operands[0], count, out);
    case Op::kExpm1: return map_within<hn::Expm1>(-80, 80, step.op, operands[0], count, out);
    case Op::kErf: HR_MAP(vector_erf(a));
    case Op::kAdd: HR_MAP(a + b);
    case Op::kSub: HR_MAP(a - b);
    case Op::kMul: HR_MAP(a * b);
    case Op::kDiv: HR_MAP(a / b);
    case Op::kMin: HR_MAP(minimum(a, b));
    case Op::kMax: HR_MAP(maximum(a, b));
    case Op::kEqual: HR_MAP(hn::IfThenElseZero(hn::Eq(a, b), one));
    case Op::kLess: HR_MAP(hn::IfThenElseZero(hn::Lt(a, b), one));
    case Op::kLessEqual: HR_MAP(hn::IfThenElseZero(hn::Le(a, b), one));
    case Op::kSelect: HR_MAP(hn::IfThenElse(hn::Eq(a, zero), c, b));
    default:
      if (ir::is_activation(step.op)) return activate(step.op, operands[0], 1, 0, count, out);
      return map_scalars(step.op, operands[0], operands[1], count, out);
  }
}

// Keeps the compiler from fusing a product with the sum after it.
HWY_INLINE Vec rounded(Vec x) {
#if HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(x.raw));
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  asm("" : "+w"(x.raw));
#elif !HWY_ARCH_X86
  asm("" : "+m"(x));
#endif
  return x;
}

HWY_INLINE Vec nearest(Vec x) {
#if HWY_TARGET == HWY_SCALAR
  return splat(std::nearbyint(x.raw));
#else
  return hn::Round(x);
#endif
}

void chain(Chain kind, ir::Bounds bounds, const float* const* operands, int64_t count, float* out) {
  const Vec low = splat(bounds.low), high = splat(bounds.high);
  switch (kind) {
    case Chain::kScaleThenShift: HR_MAP(rounded(a * b) + c);
    case Chain::kShiftThenScale: HR_MAP((a - b) * c);
    case Chain::kQuantise: HR_MAP(saturate(nearest(a / b), low, high));
    default: HR_MAP(saturate(nearest(a / b) + c, low, high));
  }
}
#undef HR_MAP

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
