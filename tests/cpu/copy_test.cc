#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;
using ir::Value;

// Calls `build(b, x, random)` for inputs of many ranks, sizes and element widths.
template <class Build>
void for_random_inputs(std::string_view kernel, Build build) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kUInt8, DType::kFloat32, DType::kFloat16,
                              DType::kFloat64};
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    Shape shape(random.between(1, 5));
    for (int64_t& size : shape) size = random.between(3, 5);
    shape[random.between(0, std::ssize(shape) - 1)] = random.between(3, shape.size() < 3 ? 9000 : 70);
    TestBuilder b;
    expect_matches(b, build(b, b.next_input(shape, kTypes[round % 5]), random), kernel, 0);
  }
}

int64_t any_axis(const TestBuilder& b, Value x, Random& random) { return random.between(0, b.rank(x) - 1); }

TEST(Copy, Transposes) {
  for_random_inputs("copy", [](TestBuilder& b, Value x, Random& random) {
    Axes order = axis_range(0, b.rank(x));
    for (int64_t& axis : order) std::swap(axis, order[any_axis(b, x, random)]);
    return b.emit(Op::kTranspose, {x}, ir::Permutation{order});
  });
}

TEST(Copy, SlicesWithAnyStep) {
  for_random_inputs("copy", [](TestBuilder& b, Value x, Random& random) {
    ir::Region region = ir::whole(b.shape(x));
    for (int64_t axis = 0; axis < b.rank(x); ++axis) {
      const int64_t size = b.shape(x)[axis];
      const int64_t step = random.between(-2, 2);
      const int64_t start = random.between(0, size - 1);
      if (step == 0) continue;
      region.starts[axis] = start;
      region.steps[axis] = step;
      region.sizes[axis] = (step > 0 ? size - 1 - start : start) / std::abs(step) + 1;
    }
    return b.emit(Op::kSlice, {x}, region);
  });
}

TEST(Copy, Broadcasts) {
  for_random_inputs("copy", [](TestBuilder& b, Value x, Random& random) {
    Shape once = b.shape(x);
    Shape repeated = once;
    const int64_t axis = random.between(0, b.rank(x));
    once.insert(once.begin() + axis, 1);
    repeated.insert(repeated.begin() + axis, 3);
    return b.broadcast(b.reshape(x, once), repeated);
  });
}

TEST(Copy, Pads) {
  for_random_inputs("pad", [](TestBuilder& b, Value x, Random& random) {
    ir::Pads margins = {Shape(b.rank(x)), Shape(b.rank(x))};
    for (int i = 0; i < 2; ++i) {
      margins.before[any_axis(b, x, random)] = random.between(0, 3);
      margins.after[any_axis(b, x, random)] = 1;
    }
    return b.pad(x, margins, b.scalar_like(x, 7));
  });
}

TEST(Copy, Concatenates) {
  for_random_inputs("concat", [](TestBuilder& b, Value x, Random& random) {
    const int64_t axis = any_axis(b, x, random);
    Shape other = b.shape(x);
    other[axis] = random.between(0, 4);
    return b.concat({x, b.next_input(other, b.dtype(x)), x}, axis);
  });
}

TEST(Copy, PadsAndConcatenatesLongRowsInPieces) {
  TestBuilder padded;
  const Value x = padded.next_input({2, 5001});
  expect_matches(padded, padded.pad(x, ir::Pads{Shape{1, 4500}, Shape{0, 4099}}, padded.scalar_like(x, 7)),
                 "pad", 0);
  TestBuilder joined;
  const ir::Values parts = {joined.next_input({2, 9001}), joined.next_input({2, 3}),
                            joined.next_input({2, 4096})};
  expect_matches(joined, joined.concat(parts, 1), "concat", 0);
}

TEST(Copy, Gathers) {
  for_random_inputs("gather", [](TestBuilder& b, Value x, Random& random) {
    const Value indices =
        b.next_input({2, random.between(1, 5)}, random.one_in(2) ? DType::kInt32 : DType::kInt64);
    return b.gather(x, b.add(indices, -1), any_axis(b, x, random));
  });
}

}  // namespace
}  // namespace hr::cpu
