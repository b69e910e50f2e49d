#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Recurrent;

TEST(Recurrent, MatchesReferenceForEachCell) {
  for (const Recurrent::Cell cell :
       {Recurrent::kTanh, Recurrent::kGru, Recurrent::kGruResetLast, Recurrent::kLstm}) {
    for (const auto& [batch, size] : {std::pair<int64_t, int64_t>{1, 70}, {53, 5}}) {
      const Recurrent attrs = {cell, 1};
      const int64_t width = attrs.gates() * size;
      TestBuilder b;
      const ir::Values operands = {b.next_input({3, batch, 2, width}), b.weights({2, size, width}),
                                   b.next_input({2, 2, batch, size}), b.next_input({batch}, DType::kInt32),
                                   b.weights({2, size})};
      expect_matches(b, b.emit(ir::Op::kRecurrent, operands, attrs), "recurrent", 1e-4);
    }
  }
}

TEST(Recurrent, ThreadsShareTheStepsOfFewSequences) {
  constexpr int64_t kSteps = 3;
  constexpr int64_t kSize = 170;
  for (const Recurrent::Cell cell : {Recurrent::kGru, Recurrent::kGruResetLast, Recurrent::kLstm}) {
    const Recurrent attrs = {cell, 1};
    const int64_t width = attrs.gates() * kSize;
    const int64_t directions = cell == Recurrent::kLstm ? 2 : 1;
    const int64_t batch = cell == Recurrent::kLstm ? 1 : 2;
    TestBuilder b;
    // The second sequence ends a step early.
    const ir::Value lengths = b.sub(b.scalar(DType::kInt32, kSteps), b.iota(DType::kInt32, batch));
    const ir::Values operands = {
        b.next_input({kSteps, batch, directions, width}), b.mul(b.weights({directions, kSize, width}), 0.1),
        b.next_input({2, directions, batch, kSize}), lengths, b.weights({directions, kSize})};
    expect_matches(b, b.emit(ir::Op::kRecurrent, operands, attrs), "recurrent", 1e-5);
  }
}

}  // namespace
}  // namespace hr::cpu
