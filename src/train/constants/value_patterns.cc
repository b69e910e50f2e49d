#include "train/constants/value_patterns.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/element.h"
#include "base/shape.h"
#include "passes/magnitude.h"

namespace hr::train {
namespace {

class Elements {
 public:
  explicit Elements(const Tensor& tensor) : tensor_(tensor), read_(loader<double>(tensor.dtype())) {}
  double operator[](int64_t index) const { return read_(tensor_.data(), index); }

 private:
  const Tensor& tensor_;
  const Load<double> read_;
};

// A table shows its pattern in its first rows, where rounding the angles has done least harm.
constexpr int64_t kRowsToCheck = 32;

Shape squeezed_shape(const Tensor& tensor) {
  Shape sizes = tensor.shape();
  std::erase(sizes, 1);
  return sizes;
}

// The relative error to allow in a sum of a few elements. It goes by the bits in use, because a table may
// have been rounded to a narrower type than it is stored in.
double rounding_error(const Tensor& tensor) {
  constexpr uint32_t kBeyondBFloat16 = 0xFFFF;
  constexpr uint32_t kBeyondFloat16 = 0x1FFF;
  constexpr double kBFloat16Error = 2e-2;
  constexpr double kFloat16Error = 3e-3;
  constexpr double kFloat32Error = 2e-4;
  const Elements elements(tensor);
  uint32_t bits = 0;
  for (int64_t i = 0; i < tensor.size() && (bits & kBeyondFloat16) == 0; ++i)
    bits |= std::bit_cast<uint32_t>(static_cast<float>(elements[i]));
  if ((bits & kBeyondBFloat16) == 0) return kBFloat16Error;
  return (bits & kBeyondFloat16) == 0 ? kFloat16Error : kFloat32Error;
}

// A sine and its cosine have squares that add up to 1, in whatever order a row holds them. A row of zeros
// may stand for padding or a class token.
bool pairs_sines_with_cosines(const Tensor& tensor, int64_t width) {
  const Elements elements(tensor);
  const double tolerance = rounding_error(tensor);
  int64_t matching_rows = 0;
  for (int64_t row = 0; row < std::min(tensor.size() / width, kRowsToCheck); ++row) {
    double squares = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      if (std::abs(elements[i]) > 1) return false;
      squares += elements[i] * elements[i];
    }
    if (squares == 0) continue;
    if (!(std::abs(2 * squares / static_cast<double>(width) - 1) <= tolerance)) return false;
    ++matching_rows;
  }
  return matching_rows >= 2;
}

// Samples of a wave obey x[t - 1] + x[t + 1] = 2 cos(frequency) x[t]. So does a straight line, at a
// frequency of 0, and so one of the columns must really oscillate.
bool has_waves_as_columns(const Tensor& tensor, int64_t width) {
  const Elements elements(tensor);
  const int64_t rows = std::min(tensor.size() / width, kRowsToCheck);
  const double tolerance = rounding_error(tensor) * ir::largest_magnitude(tensor);
  bool oscillates = false;
  for (int64_t column = 0; column < width; ++column) {
    const auto at = [&](int64_t row) { return elements[row * width + column]; };
    double products = 0;
    double squares = 0;
    for (int64_t row = 1; row + 1 < rows; ++row) {
      products += (at(row - 1) + at(row + 1)) * at(row);
      squares += at(row) * at(row);
    }
    const double factor = squares > 0 ? products / squares : 2;
    for (int64_t row = 1; row + 1 < rows; ++row) {
      if (!(std::abs(at(row - 1) + at(row + 1) - factor * at(row)) <= tolerance)) return false;
    }
    oscillates = oscillates || std::abs(factor) < 1.9;
  }
  return oscillates;
}

// At position 0, all cosines are 1 and all sines are 0.
bool starts_at_angle_zero(const Tensor& tensor, int64_t width) {
  const Elements elements(tensor);
  for (int64_t i = 1; i < width; ++i) {
    if (elements[i] != elements[0]) return false;
  }
  return (elements[0] == 0 || elements[0] == 1) && ir::largest_magnitude(tensor) <= 1;
}

}  // namespace

int64_t squeezed_rank(const Tensor& tensor) { return std::ssize(squeezed_shape(tensor)); }

std::optional<double> common_value(const Tensor& tensor) {
  const Elements elements(tensor);
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (elements[i] != elements[0]) return std::nullopt;
  }
  return elements[0];
}

std::optional<double> value_beside_zeros(const Tensor& tensor) {
  const Elements elements(tensor);
  std::optional<double> other;
  bool has_zero = false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = elements[i];
    if (value == 0) {
      has_zero = true;
    } else if (other.value_or(value) == value) {
      other = value;
    } else {
      return std::nullopt;
    }
  }
  return has_zero ? other : std::nullopt;
}

bool is_all_positive(const Tensor& tensor) {
  const Elements elements(tensor);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!(elements[i] > 0)) return false;
  }
  return true;
}

bool is_all_negative(const Tensor& tensor) {
  const Elements elements(tensor);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!(elements[i] < 0)) return false;
  }
  return true;
}

bool is_root_of_a_size(double value) {
  constexpr double kLargestSize = 16384;
  const auto is_whole = [](double x) { return std::abs(x - std::round(x)) <= 3e-7 * x; };
  const double root = std::max(value, 1 / value);
  return value > 0 && root * root <= kLargestSize && is_whole(root * root) && !is_whole(root);
}

bool is_attention_scale(double factor) {
  constexpr double kLargestHead = 1024;
  const double size = 1 / (factor * factor);
  return factor > 0 && size > 1.5 && size <= kLargestHead && std::abs(size - std::round(size)) <= 1e-6 * size;
}

bool are_alibi_slopes(const Tensor& tensor) {
  if (squeezed_rank(tensor) != 1 || common_value(tensor) || !is_all_positive(tensor)) return false;
  const Elements elements(tensor);
  const auto heads = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(tensor.size())));
  const double tolerance = std::min(rounding_error(tensor) * heads / 8, 0.1);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double power = -std::log2(elements[i]) * heads / 8;
    if (power < 0.5 || !(std::abs(power - std::round(power)) <= tolerance)) return false;
  }
  return true;
}

bool is_decay_mask(const Tensor& tensor) {
  const Shape sizes = squeezed_shape(tensor);
  if (sizes.size() < 2 || sizes.back() < 3 || sizes.back() != sizes[sizes.size() - 2]) return false;
  const Elements elements(tensor);
  const int64_t width = sizes.back();
  if (!(elements[width - 1] < 0.9 * elements[0])) return false;
  const double tolerance = rounding_error(tensor);
  for (int64_t row = 0; row < tensor.size() / width; ++row) {
    const auto at = [&](int64_t column) { return elements[row * width + column]; };
    const int64_t diagonal = row % width;
    const double peak = at(diagonal);
    if (!(peak > 0)) return false;
    for (int64_t i = 0; i < width; ++i) {
      if (!(at(i) >= 0 && at(i) <= peak)) return false;
      if (i == 0 || i == diagonal || i + 1 == width) continue;
      if (std::abs(at(i - 1) * at(i + 1) - at(i) * at(i)) > tolerance * peak * peak) return false;
    }
  }
  return true;
}

bool are_sines_and_cosines(const Tensor& first, const Tensor& second) {
  if (first.shape() != second.shape()) return false;
  // Enough for bfloat16.
  constexpr double kTolerance = 2e-2;
  const Elements a(first);
  const Elements b(second);
  // Some models scale both tables.
  const double total = a[0] * a[0] + b[0] * b[0];
  bool oscillates = false;
  for (int64_t i = 1; i < first.size(); ++i) {
    if (!(std::abs(a[i] * a[i] + b[i] * b[i] - total) <= kTolerance * total)) return false;
    oscillates = oscillates || std::abs(a[i] * a[i] - a[0] * a[0]) > total / 4;
  }
  return oscillates;
}

bool is_monotonic(const Tensor& tensor) {
  const Elements elements(tensor);
  if (squeezed_rank(tensor) != 1 || !is_all_positive(tensor)) return false;
  const bool falls = elements[1] < elements[0];
  for (int64_t i = 1; i < tensor.size(); ++i) {
    const bool goes_on = falls ? elements[i] < elements[i - 1] : elements[i] > elements[i - 1];
    if (!goes_on) return false;
  }
  return true;
}

bool has_straight_rows(const Tensor& tensor) {
  const Elements elements(tensor);
  const int64_t width = tensor.shape().back();
  if (width < 4 || common_value(tensor)) return false;
  const double tolerance = rounding_error(tensor) * ir::largest_magnitude(tensor);
  for (int64_t start = 0; start < tensor.size(); start += width) {
    int64_t corners = 0;
    for (int64_t i = start + 1; i + 1 < start + width; ++i) {
      if (std::abs(elements[i - 1] + elements[i + 1] - 2 * elements[i]) > tolerance) ++corners;
    }
    if (corners > 1) return false;
  }
  return true;
}

bool is_grid(const Tensor& tensor) {
  constexpr int64_t kMinElements = 16;
  const Elements elements(tensor);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (2 * elements[i] != std::floor(2 * elements[i])) return false;
  }
  return tensor.size() >= kMinElements && !common_value(tensor);
}

bool is_sinusoid_table(const Tensor& tensor) {
  const Shape sizes = squeezed_shape(tensor);
  if (sizes.size() < 2 || common_value(tensor)) return false;
  // Heads or samples may stand before the positions, and the parts of a complex number after the frequencies.
  for (int64_t axis = 0; axis + 1 < std::ssize(sizes); ++axis) {
    const int64_t width = product(sizes, axis + 1, std::ssize(sizes));
    if (pairs_sines_with_cosines(tensor, width)) return true;
    // Three samples fit some wave whatever they are.
    const bool has_enough_samples = (sizes[axis] - 3) * width >= 4;
    const Shape first_shape = {std::min(sizes[axis], kRowsToCheck), width};
    const Tensor first_rows = Tensor::view(tensor.dtype(), first_shape, tensor.data());
    const bool is_match = has_enough_samples ? has_waves_as_columns(first_rows, width)
                                             : starts_at_angle_zero(first_rows, width);
    if (is_match) return true;
  }
  return false;
}

}  // namespace hr::train
