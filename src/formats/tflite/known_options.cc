// The schema grows by adding fields to tables of options. A field that no rule has heard of may change the
// answer, so it is refused.
#include <algorithm>

#include "base/fail.h"
#include "formats/tflite/call.h"

namespace hr::tflite {

void refuse_unknown_options(const Operator& op) {
  struct Known {
    int tag, fields;
  };
  // In LiteRT 2.4. The other tables of supported operators have no fields.
  static constexpr Known kKnown[] = {
      {1, 7},   {2, 7},   {5, 6},   {6, 3},   {7, 2},  {8, 6},  {9, 1},   {10, 2},  {11, 2},  {12, 1},
      {13, 4},  {14, 5},  {15, 4},  {17, 1},  {19, 1}, {21, 1}, {23, 2},  {27, 1},  {28, 2},  {29, 1},
      {30, 1},  {31, 3},  {32, 6},  {35, 1},  {37, 2}, {40, 1}, {49, 5},  {50, 1},  {55, 1},  {57, 1},
      {58, 4},  {59, 2},  {61, 1},  {64, 2},  {69, 6}, {70, 4}, {71, 6},  {74, 2},  {75, 1},  {77, 1},
      {79, 1},  {80, 1},  {87, 2},  {92, 2},  {93, 2}, {94, 1}, {101, 3}, {102, 2}, {103, 1}, {106, 8},
      {111, 2}, {114, 2}, {115, 1}, {116, 1}, {277, 5}};
  constexpr int kMostFields = 32;
  const Known* known = std::ranges::find(kKnown, op.options_tag, &Known::tag);
  for (int slot = known != std::end(kKnown) ? known->fields : 0; slot < kMostFields; ++slot) {
    if (op.options.find(slot, 1) != nullptr)
      throw Unsupported(join("with an option that is newer than this release, in field ", slot));
  }
}

}  // namespace hr::tflite
