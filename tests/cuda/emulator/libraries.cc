// What cuBLAS and cuDNN are asked to do, in plain loops.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "cuda/emulator/emulator.h"
#include "headrace/error.h"

namespace hr::cuda {
namespace {

using Operands = Algorithm::Operands;

float* floats(void* address) { return static_cast<float*>(host_address(address)); }

void compute(const Gemm& p, const Operands& in) {
  const auto reader = [&](void* address) {
    return [&p, data = host_address(address)](int64_t i) {
      if (!p.has_bf16_factors) return static_cast<float*>(data)[i];
      return std::bit_cast<float>(uint32_t{static_cast<uint16_t*>(data)[i]} << 16);
    };
  };
  const auto a = reader(in.a);
  const auto b = reader(in.b);
  for (int64_t i = 0; i < p.batch * p.rows * p.columns; ++i) {
    const int64_t row = i / p.columns;
    const int64_t column = i % p.columns;
    double sum = double{p.bias ? floats(in.bias)[column] : 0} + (p.residual ? floats(in.residual)[i] : 0);
    for (int64_t k = 0; k < p.depth; ++k)
      sum += double{a(p.is_a_transposed ? (row / p.rows * p.depth + k) * p.rows + row % p.rows
                                        : row * p.depth + k)} *
             b((row / p.rows * p.depth + k) * p.columns + column);
    floats(in.result)[i] = static_cast<float>(sum);
  }
}

void compute(const Convolution& c, const Operands& in) {
  const size_t axes = c.strides.size();
  const int64_t channels = c.x.back();
  const int64_t filters = c.weights[0];
  int64_t pixels = 1;
  int64_t taps = 1;
  for (size_t i = 1; i <= axes; ++i) {
    const int64_t reach = (c.weights[i] - 1) * c.dilations[i - 1] + 1;
    if (c.result[i] != (c.x[i] + 2 * c.padding[i - 1] - reach) / c.strides[i - 1] + 1 || axes < 2 || axes > 3)
      throw Error("cuDNN would refuse these sizes");
    pixels *= c.result[i];
    taps *= c.weights[i];
  }
  std::vector<double> gradients(c.is_weight_gradient ? filters * taps * channels : 0);
  for (int64_t position = 0; position < c.x[0] * pixels * filters; ++position) {
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t pixel = position / filters;
      int64_t rest = tap;
      int64_t offset = 0;
      int64_t stride = channels;
      bool is_inside = true;
      for (size_t i = axes; i > 0; --i) {
        const int64_t at = pixel % c.result[i] * c.strides[i - 1] + rest % c.weights[i] * c.dilations[i - 1] -
                           c.padding[i - 1];
        is_inside = is_inside && at >= 0 && at < c.x[i];
        offset += at * stride;
        pixel /= c.result[i];
        rest /= c.weights[i];
        stride *= c.x[i];
      }
      const int64_t weight = (position % filters * taps + tap) * channels;
      const float* x = floats(in.a);
      const float* b = floats(in.b);
      for (int64_t k = 0; k < channels && is_inside; ++k) {
        const double value = x[pixel * stride + offset + k];
        if (c.is_weight_gradient) {
          gradients[weight + k] += value * b[position];
        } else {
          sum += value * b[weight + k];
        }
      }
    }
    if (!c.is_weight_gradient) floats(in.result)[position] = static_cast<float>(sum);
  }
  std::ranges::copy(gradients, floats(in.result));
}

// The first of them always fails, as some of cuDNN's do, and the others spoil their workspace.
class PlainAlgorithm final : public Algorithm {
 public:
  PlainAlgorithm(int32_t number, Problem problem)
      : Algorithm(number, int64_t{1000} * number), problem_(std::move(problem)) {}

  void enqueue(Queue& queue, const Operands& in) const override {
    if (number == 0 || std::getenv("EMULATED_ALGORITHMS_FAIL") != nullptr)
      throw Error("this algorithm is not supported after all");
    static_cast<DeferringQueue&>(queue).defer([this, in] {
      std::memset(host_address(in.workspace), 0xFF, workspace_bytes);
      std::visit([&](const auto& problem) { compute(problem, in); }, problem_);
    });
  }

 private:
  Problem problem_;
};

// Only a small problem gets a choice, because timing one takes a dozen runs.
bool is_small(const Problem& problem) {
  const auto* p = std::get_if<Gemm>(&problem);
  return p != nullptr && p->batch * p->rows * p->columns * p->depth < 1 << 14;
}

}  // namespace

Algorithms plain_algorithms(const Problem& problem, int32_t number) {
  // As the libraries may, it refuses some.
  const auto* p = std::get_if<Gemm>(&problem);
  if (p != nullptr ? p->columns == 1 : std::get<Convolution>(problem).strides.size() == 3) return {};
  Algorithms algorithms;
  for (int32_t i = is_small(problem) ? 0 : 2; i < 3; ++i) {
    if (number == Driver::kEveryAlgorithm || number == i)
      algorithms.push_back(std::make_shared<PlainAlgorithm>(i, problem));
  }
  return algorithms;
}

}  // namespace hr::cuda
