// One instruction of a formula over a block of values.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

// Loads of the operands that `function` ignores are optimised away.
template <class Function>
HWY_INLINE void map(const float* const* operands, int64_t count, float* out, Function function) {
  const float* a = operands[0];
  const float* b = operands[1];
  const float* c = operands[2];
  const auto apply = [&](int64_t i, auto lanes) HWY_ATTR HR_INLINE_LAMBDA {
    lanes.store(function(lanes.load(a + i), lanes.load(b + i), lanes.load(c + i)), out + i);
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    apply(i, AllLanes());
    apply(i + kLanes, AllLanes());
  }
  for (; i < count; i += kLanes) apply(i, FirstLanes{std::min(kLanes, count - i)});
}

// For operations that are too rare in models to earn a vector form.
void map_scalars(Op op, const float* a, const float* b, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = op == Op::kPow ? std::pow(a[i], b[i])
                            : static_cast<float>(ir::reference::apply<double>(op, a[i], b[i]));
  }
}

// Highway's functions are right to a few ulp, but only from `low` to `high`. Other values take the scalar
// form.
template <Vec (*kFunction)(FloatTag, Vec)>
void map_within(float low, float high, Op op, const float* x, int64_t count, float* out) {
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec a = lanes.load_or(x + i, splat(1));
    const auto is_within = hn::And(hn::Ge(a, splat(low)), hn::Le(a, splat(high)));
    if (hn::AllTrue(kFloats, is_within)) {
      lanes.store(kFunction(kFloats, a), out + i);
    } else {
      map_scalars(op, x + i, x + i, lanes.size(), out + i);
    }
  });
}

// Maps an expression of the operands a, b and c over the block, and returns.
#define HR_RETURN_MAP(expression)  \
  return map(operands, count, out, \
             [&](Vec a, [[maybe_unused]] Vec b, [[maybe_unused]] Vec c) HWY_ATTR { return expression; })

void instruction(const ir::Formula::Instruction& step, const float* const* operands, int64_t count,
                 float* out) {
  const Vec zero = splat(0);
  const Vec one = splat(1);
  const Vec low = splat(step.bounds.low);
  const Vec high = splat(step.bounds.high);
  switch (step.op) {
    case Op::kCast:
      if (step.dtype == DType::kBool) HR_RETURN_MAP(hn::IfThenZeroElse(hn::Eq(a, zero), one));
      HR_RETURN_MAP(a);
    case Op::kClamp:
      if (step.bounds.replaces_nan) HR_RETURN_MAP(saturate(a, low, high));
      HR_RETURN_MAP(clamp(a, low, high));
    case Op::kNeg: HR_RETURN_MAP(hn::Neg(a));
    case Op::kAbs: HR_RETURN_MAP(hn::Abs(a));
    case Op::kSign: HR_RETURN_MAP(hn::IfThenElse(hn::Gt(hn::Abs(a), zero), hn::CopySignToAbs(one, a), a));
#if HWY_TARGET != HWY_SCALAR  // Its own rounding goes through a 32-bit integer.
    case Op::kFloor: HR_RETURN_MAP(hn::Floor(a));
    case Op::kCeil: HR_RETURN_MAP(hn::Ceil(a));
    case Op::kRound: HR_RETURN_MAP(hn::Round(a));
#endif
    case Op::kSqrt: HR_RETURN_MAP(hn::Sqrt(a));
    case Op::kExp: HR_RETURN_MAP(vector_exp(a));
    case Op::kSin: return map_within<hn::Sin>(-39000, 39000, step.op, operands[0], count, out);
    case Op::kCos: return map_within<hn::Cos>(-39000, 39000, step.op, operands[0], count, out);
    case Op::kLog: return map_within<hn::Log>(0x1p-126F, 0x1p127F, step.op, operands[0], count, out);
    case Op::kLog1p: return map_within<hn::Log1p>(0, 0x1p127F, step.op, operands[0], count, out);
    case Op::kExpm1: return map_within<hn::Expm1>(-80, 80, step.op, operands[0], count, out);
    case Op::kErf: HR_RETURN_MAP(vector_erf(a));
    case Op::kAdd: HR_RETURN_MAP(a + b);
    case Op::kSub: HR_RETURN_MAP(a - b);
    case Op::kMul: HR_RETURN_MAP(a * b);
    case Op::kDiv: HR_RETURN_MAP(a / b);
    case Op::kMin: HR_RETURN_MAP(minimum(a, b));
    case Op::kMax: HR_RETURN_MAP(maximum(a, b));
    case Op::kEqual: HR_RETURN_MAP(hn::IfThenElseZero(hn::Eq(a, b), one));
    case Op::kLess: HR_RETURN_MAP(hn::IfThenElseZero(hn::Lt(a, b), one));
    case Op::kLessEqual: HR_RETURN_MAP(hn::IfThenElseZero(hn::Le(a, b), one));
    case Op::kSelect: HR_RETURN_MAP(hn::IfThenElse(hn::Eq(a, zero), c, b));
    default:
      if (ir::is_activation(step.op)) return activate(step.op, operands[0], 1, 0, count, out);
      return map_scalars(step.op, operands[0], operands[1], count, out);
  }
}

// Keeps the compiler from fusing a product with the sum after it.
HWY_INLINE Vec unfused(Vec x) {
#if HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(x.raw));
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  asm("" : "+w"(x.raw));
#elif !HWY_ARCH_X86
  asm("" : "+m"(x));
#endif
  return x;
}

void superinstruction(Superinstruction kind, ir::Bounds bounds, const float* const* operands, int64_t count,
                      float* out) {
  const Vec low = splat(bounds.low);
  const Vec high = splat(bounds.high);
  switch (kind) {
    case Superinstruction::kMulAdd: HR_RETURN_MAP(unfused(a * b) + c);
    case Superinstruction::kSubMul: HR_RETURN_MAP((a - b) * c);
    case Superinstruction::kQuantise: HR_RETURN_MAP(saturate(round_to_nearest(a / b), low, high));
    case Superinstruction::kQuantiseWithZeroPoint:
      HR_RETURN_MAP(saturate(round_to_nearest(a / b) + c, low, high));
    case Superinstruction::kNone: return;
  }
}

#undef HR_RETURN_MAP

}  // namespace
}  // namespace hr::cpu::HWY_NAMESPACE
