// Activations over rows, for formulas and for the post-operations of products.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// An activation is one long chain of operations, and the processor does not look far enough ahead to overlap
// several. So some pairs of vectors, which are `gap` apart, go together, and the compiler interleaves them.
template <Vec (*kFunction)(Vec), int kPairs>
HWY_INLINE void map_pairs(const float* x, int64_t gap, float* out) {
  Vec values[2 * kPairs];
#pragma GCC unroll 6
  for (int i = 0; i < 2 * kPairs; ++i)
    values[i] = kFunction(AllLanes::load(x + i / 2 * gap + i % 2 * kLanes));
#pragma GCC unroll 6
  for (int i = 0; i < 2 * kPairs; ++i) AllLanes::store(values[i], out + i / 2 * gap + i % 2 * kLanes);
}

template <Vec (*kFunction)(Vec)>
HR_INTERLEAVED void map_rows(const float* x, int64_t rows, int64_t stride, int64_t count, float* out) {
  constexpr int64_t kPair = 2 * kLanes;
  // A tile of a product may be only two vectors wide. Its rows then go together.
  for (; rows >= 3 && count == kPair; rows -= 3) {
    map_pairs<kFunction, 3>(x, stride, out);
    x += 3 * stride;
    out += 3 * stride;
  }
  for (; rows > 0; --rows) {
    int64_t done = 0;
    for (; done + 2 * kPair <= count; done += 2 * kPair) map_pairs<kFunction, 2>(x + done, kPair, out + done);
    for_each_vector(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(kFunction(lanes.load(x + done + i)), out + done + i);
    });
    x += stride;
    out += stride;
  }
}

}  // namespace

void activate(ir::Op op, const float* x, int64_t rows, int64_t stride, int64_t count, float* out) {
  switch (op) {
    case ir::Op::kTanh: return map_rows<vector_tanh>(x, rows, stride, count, out);
    case ir::Op::kSigmoid: return map_rows<sigmoid>(x, rows, stride, count, out);
    case ir::Op::kGelu: return map_rows<gelu>(x, rows, stride, count, out);
    case ir::Op::kGeluTanh: return map_rows<gelu_tanh>(x, rows, stride, count, out);
    case ir::Op::kSilu: return map_rows<silu>(x, rows, stride, count, out);
    case ir::Op::kHardSwish: return map_rows<hard_swish>(x, rows, stride, count, out);
    default: broken_invariant("an activation", __FILE_NAME__, __LINE__);
  }
}

}  // namespace hr::cpu::HWY_NAMESPACE
