#include "cpu/harness.h"

namespace hr::cpu {
namespace {

using ir::Op;

TEST(Resample, MatchesReferenceAlongEachAxis) {
  for (const int64_t axis : {0, 1, 2}) {
    for (const int64_t taps : {2, 37}) {
      TestBuilder b;
      const ir::Value x = b.next_input({3, 50, 21});
      const ir::Value indices = b.next_input({70, taps}, DType::kInt64);
      expect_matches(b, b.emit(Op::kResample, {x, indices, b.next_input({70, taps})}, ir::AlongAxis{axis}),
                     "resample", 1e-5);
    }
  }
}

TEST(RoiAlign, MatchesReferenceWithBoxesPartlyOutside) {
  for (const int64_t samples : {0, 3}) {
    TestBuilder b;
    const ir::Value x = b.next_input({3, 7, 9, 19});
    const ir::Value boxes = b.next_input({40, 4});
    const ir::RoiAlign attrs = {2, 3, samples, 6, false, samples == 0};
    expect_matches(b, b.emit(Op::kRoiAlign, {x, boxes, b.next_input({40}, DType::kInt64)}, attrs),
                   "roi_align", 1e-5);
  }
}

TEST(Gather, ElementsAndTuplesMatchReference) {
  for (const DType dtype : {DType::kFloat32, DType::kUInt8, DType::kInt64}) {
    for (const int64_t axis : {0, 1}) {
      TestBuilder elements;
      TestBuilder tuples;
      const ir::Values picked = {elements.next_input({30, 40, 50}, dtype),
                                 elements.next_input({30, 31, 33}, DType::kInt32)};
      expect_matches(elements, elements.emit(Op::kGatherElements, picked, ir::AlongAxis{axis}),
                     "gather_elements", 0);
      const ir::Values rows = {tuples.next_input({4, 3, 5, 7}, dtype),
                               tuples.next_input({4, 900, 2}, DType::kInt64)};
      expect_matches(tuples, tuples.emit(Op::kGatherNd, rows, ir::AlongAxis{axis}), "gather_nd", 0);
    }
  }
}

}  // namespace
}  // namespace hr::cpu
