#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/element.h"
#include "base/fail.h"
#include "ir/builder.h"

namespace hr {

/// How many of its seeded cases a test runs. Under a sanitizer each is many times as slow, so it runs the
/// first quarter.
constexpr int rounds_of(int all) {
#ifdef HEADRACE_SANITIZED
  return all / 4;
#else
  return all;
#endif
}

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  /// Normal floats, fair bools, or integers from 0 to 2, which make valid indices.
  Tensor tensor(const ir::Type& type) {
    Tensor result = Tensor::empty(type.dtype, type.shape);
    for (int64_t i = 0; i < result.size(); ++i) {
      const double whole = static_cast<double>(between(0, type.dtype == DType::kBool ? 1 : 2));
      storer<double>(type.dtype)(result.mutable_data(), i, is_float(type.dtype) ? normal_(engine_) : whole);
    }
    return result;
  }
  Tensor normal(const Shape& shape) { return tensor({DType::kFloat32, shape}); }

  std::vector<Tensor> inputs_for(const ir::Program& program) {
    std::vector<Tensor> inputs;
    for (const ir::Node& node : program.nodes) {
      if (node.op == ir::Op::kInput) inputs.push_back(tensor(node.type));
    }
    return inputs;
  }

 private:
  std::mt19937 engine_;
  std::normal_distribution<double> normal_;
};

/// A builder that numbers its inputs and makes up weights.
class TestBuilder : public ir::Builder {
 public:
  ir::Value next_input(const Shape& shape, DType dtype = DType::kFloat32) {
    return input(inputs_++, {dtype, shape});
  }
  ir::Value weights(const Shape& shape) { return constant(random_.normal(shape)); }

 private:
  int64_t inputs_ = 0;
  Random random_{7};
};

inline std::vector<double> numbers_in(const Tensor& tensor) {
  std::vector<double> numbers(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::kFloat64, numbers.data(), tensor.size());
  return numbers;
}

/// Within `tolerance` of each expected value, or of 1 if that is larger. NaN and infinities must match.
inline testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure()
           << join(actual.dtype(), actual.shape(), " is not ", expected.dtype(), expected.shape());
  }
  const std::vector<double> got = numbers_in(actual);
  const std::vector<double> wanted = numbers_in(expected);
  for (size_t i = 0; i < got.size(); ++i) {
    const bool is_same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (is_same || (std::isfinite(wanted[i]) &&
                    std::abs(got[i] - wanted[i]) <= tolerance * std::max(1.0, std::abs(wanted[i]))))
      continue;
    return testing::AssertionFailure()
           << join("element ", i, " of ", actual.shape(), " is ", got[i], ", not ", wanted[i]);
  }
  return testing::AssertionSuccess();
}

template <class Kind>
auto throws(const std::string& part) {
  return testing::ThrowsMessage<Kind>(testing::HasSubstr(part));
}

/// A window with the same taps, stride, dilation and padding on each spatial axis of channels-last `x`.
inline ir::Window square_window(const Shape& x, int64_t taps, int64_t stride, int64_t dilation,
                                int64_t before, int64_t after) {
  const size_t rank = x.size() - 2;
  ir::Window window = {Shape(rank, taps),   Shape(rank, stride), Shape(rank, dilation),
                       Shape(rank, before), Shape(rank, after),  {}};
  for (size_t axis = 0; axis < rank; ++axis)
    window.output.push_back((x[axis + 1] + before + after - (taps - 1) * dilation - 1) / stride + 1);
  return window;
}

inline Shape result_of(const ir::Window& window, int64_t batch, int64_t channels) {
  Shape shape = window.output;
  shape.insert(shape.begin(), batch);
  shape.push_back(channels);
  return shape;
}

/// A random image, and a window over it.
struct Windowed {
  Windowed(Random& random, int64_t channels) {
    const int64_t rank = random.between(1, 3);
    const int64_t taps = random.between(1, rank == 3 ? 2 : 4);
    const int64_t dilation = random.between(1, 2);
    image = {random.between(1, 3)};
    for (int64_t i = 0; i < rank; ++i)
      image.push_back(taps * dilation + random.between(0, rank == 1 ? 600 : 14 / rank));
    image.push_back(channels);
    window = square_window(image, taps, random.between(1, 3), dilation, random.between(0, taps - 1),
                           random.between(0, taps - 1));
  }
  Shape image;
  ir::Window window;
};

}  // namespace hr
