// Activations over rows, for formulas and for the post-operations of products.
namespace hr::cpu::HWY_NAMESPACE {
namespace {

// An activation is one long chain of operations, and the processor does not look far enough ahead to overlap
// several. So four vectors go together, and the compiler is asked to interleave them.
template <Vec (*kFunction)(Vec)>
HR_INTERLEAVED void map_rows(const float* x, int64_t rows, int64_t stride, int64_t count, float* out) {
  // Two neighbouring vectors, and two more at a distance of `gap`.
  const auto map_four = [](const float* from, int64_t gap, float* to) HWY_ATTR HR_INLINE_LAMBDA {
    const int64_t offsets[] = {0, kLanes, gap, gap + kLanes};
    Vec values[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) values[i] = kFunction(AllLanes::load(from + offsets[i]));
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) AllLanes::store(values[i], to + offsets[i]);
  };
  // A tile of a product may be only two vectors wide. Its rows then go in pairs.
  for (; rows >= 2 && count == 2 * kLanes; rows -= 2) {
    map_four(x, stride, out);
    x += 2 * stride;
    out += 2 * stride;
  }
  for (; rows > 0; --rows) {
    int64_t done = 0;
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) map_four(x + done, 2 * kLanes, out + done);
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
