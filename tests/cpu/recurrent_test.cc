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

}  // namespace
}  // namespace hr::cpu
