#include "base/compact_variant.h"

#include <gtest/gtest.h>

#include <array>

namespace hr {
namespace {

using Large = std::array<int, 100>;
using NumberOrLarge = CompactVariant<int, Large>;

TEST(CompactVariant, IsNoLargerForALargeAlternative) { EXPECT_LE(sizeof(NumberOrLarge), 2 * sizeof(void*)); }

TEST(CompactVariant, ACopyHasItsOwnValue) {
  const NumberOrLarge original = Large{1, 2};
  NumberOrLarge copy = original;
  copy.get<Large>()[0] = 5;
  EXPECT_EQ(original.get<Large>(), (Large{1, 2}));
  EXPECT_EQ(copy.get<Large>(), (Large{5, 2}));
  EXPECT_EQ(copy.get_if<int>(), nullptr);
  copy = 7;
  EXPECT_EQ(*copy.get_if<int>(), 7);
}

}  // namespace
}  // namespace hr
