#include "base/chunked_vector.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

namespace hr {
namespace {

ChunkedVector<std::string> numbers_below(int count) {
  ChunkedVector<std::string> numbers;
  for (int i = 0; i < count; ++i) numbers.push_back(std::to_string(i));
  return numbers;
}

TEST(ChunkedVector, ItemsStayInPlaceAsItGrowsAndAsItsCopyDoes) {
  const ChunkedVector<std::string> original = numbers_below(21);
  ChunkedVector<std::string> copy = original;
  const std::string* last = &copy.back();
  copy.resize(1000);
  EXPECT_EQ(last, &copy[20]);
  EXPECT_EQ(*last, "20");
  EXPECT_EQ(std::ranges::count(copy, ""), 1000 - 21);
  EXPECT_EQ(original.size(), 21U);
}

TEST(ChunkedVector, ShrinksAcrossChunks) {
  ChunkedVector<std::string> numbers = numbers_below(300);
  numbers.resize(70);
  EXPECT_EQ(numbers.size(), 70U);
  EXPECT_EQ(numbers.back(), "69");
}

TEST(ChunkedVector, ReleasingKeepsTheLaterItemsAndTheirIndexes) {
  ChunkedVector<std::string> numbers = numbers_below(100);
  for (size_t i = 0; i < 100; ++i) {
    numbers.release_before(i);
    ASSERT_EQ(numbers[i], std::to_string(i));
  }
  EXPECT_EQ(numbers.size(), 100U);
}

}  // namespace
}  // namespace hr
