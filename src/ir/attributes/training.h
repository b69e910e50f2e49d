// The attributes of the operations that only training needs.
#pragma once

#include <cstdint>

#include "base/shape.h"
#include "ir/attributes/basic.h"

namespace hr::ir {

/// The gradient of a convolution's weights: [taps..., channels / groups, filters].
struct WeightGradient {
  Window window;
  int64_t groups = 1;
  void fields(auto&& f) const {
    window.fields(f);
    f("groups", groups);
  }
};

/// The gradient of the input of a depthwise convolution or a pool. Each pixel of the first operand is added
/// to those under its taps. The second holds weights [taps..., 1, channels], or kMaxPoolIndices.
struct WindowGradient {
  Window window;
  Shape image;
  bool is_max_pool;
  void fields(auto&& f) const {
    window.fields(f);
    f("is_max_pool", is_max_pool);
  }
};

/// kUpdate is the one operation that writes to its operands: the weight, and the 0, 1 or 2 moments that
/// follow these. So it is added after the passes. With g = gradient * scale + penalty * weight,
///   first  = first_decay * first + first_share * g
///   second = second_decay * second + second_share * g^2
///   weight = keep * weight - rate * (g, first, or first / (sqrt(second) * correction + epsilon))
/// An element is left alone if any of that is not finite. The result, [1], is not 0 if one was.
struct UpdateOperand {
  enum : uint8_t { kWeight, kGradient, kScale, kCoefficients, kMoments };
};

/// The layout of the operand at UpdateOperand::kCoefficients, which is float64.
struct Coefficients {
  static constexpr int64_t kCount = 9;
  double rate = 0;
  double keep = 1;
  double penalty = 0;
  double first_decay = 0;
  double first_share = 1;
  double second_decay = 0;
  double second_share = 0;
  double correction = 1;
  double epsilon = 0;
};

}  // namespace hr::ir
