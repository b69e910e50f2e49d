// The operations that only training needs.
#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "ir/reference_parts.h"

namespace hr::ir {

// SplitMix64's last step, which is short enough for each thread of a GPU to repeat.
static uint64_t stirred(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

std::array<uint32_t, 2> noise_keys(const Random& attrs, const uint32_t* entropy) {
  const uint64_t keys =
      stirred(stirred(attrs.seed + uint64_t{1}) ^ (uint64_t{entropy[1]} << 32 | entropy[0]));
  return {static_cast<uint32_t>(keys), static_cast<uint32_t>(keys >> 32)};
}

namespace reference {
namespace {

using Numbers = std::vector<double>;

Numbers numbers_in(const Operand& x) {
  Numbers numbers(x.type->size());
  convert(x.type->dtype, x.data, DType::kFloat64, numbers.data(), x.type->size());
  return numbers;
}

void batch_norm(double epsilon, const std::vector<Numbers>& in, Numbers& out) {
  const size_t columns = in[1].size();
  const auto rows = static_cast<double>(out.size()) / static_cast<double>(columns);
  Numbers mean(columns), variance(columns);
  for (size_t i = 0; i < out.size(); ++i) mean[i % columns] += in[0][i] / rows;
  for (size_t i = 0; i < out.size(); ++i)
    variance[i % columns] += std::pow(in[0][i] - mean[i % columns], 2) / rows;
  for (size_t i = 0, c = 0; i < out.size(); c = ++i % columns)
    out[i] = (in[0][i] - mean[c]) / std::sqrt(variance[c] + epsilon) * in[1][c] + in[2][c];
}

void column_sums(const std::vector<Numbers>& in, Numbers& out) {
  const size_t columns = in[2].size();
  for (size_t i = 0, c = 0; i < in[0].size(); c = ++i % columns) {
    out[c] += in[0][i] - in[2][c];
    out[columns + c] += (in[0][i] - in[2][c]) * (in[1][i] - in[3][c]);
  }
}

void weight_gradient(const WeightGradient& attrs, Operands operands, const std::vector<Numbers>& in,
                     Numbers& out) {
  const Shape &x = operands[0].type->shape, &y = operands[1].type->shape;
  const int64_t filters = y.back(), channels = x.back() / attrs.groups;
  for_each_index(y, [&](const Index& index, int64_t position) {
    const int64_t filter = position % filters, first = filter / (filters / attrs.groups) * channels;
    for_each_tap(attrs.window, x, index, [&](int64_t tap, int64_t pixel) {
      for (int64_t c = 0; c < channels; ++c)
        out[(tap * channels + c) * filters + filter] += in[0][pixel + first + c] * in[1][position];
    });
  });
}

void winners(const Node& node, const Shape& image, const Numbers& x, Numbers& out) {
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    double best = -INFINITY;
    for_each_tap(node.get<Pool>().window, image, index, [&](int64_t tap, int64_t pixel) {
      if (const double value = x[pixel + position % image.back()]; value > best)
        best = value, out[position] = static_cast<double>(tap);
    });
  });
}

void spread(const WindowGradient& attrs, const Shape& shape, const std::vector<Numbers>& in, Numbers& out) {
  for_each_index(shape, [&](const Index& index, int64_t position) {
    const int64_t channel = position % shape.back();
    for_each_tap(attrs.window, attrs.image, index, [&](int64_t tap, int64_t pixel) {
      if (!attrs.is_max_pool) out[pixel + channel] += in[0][position] * in[1][tap * shape.back() + channel];
      if (attrs.is_max_pool && in[1][position] == static_cast<double>(tap))
        out[pixel + channel] += in[0][position];
    });
  });
}

void noise(const std::array<uint32_t, 2>& keys, Numbers& out) {
  for (size_t i = 0; i < out.size(); ++i) {
    uint32_t bits = static_cast<uint32_t>(i) * kNoiseFactors[0] + keys[0];
    bits = (bits ^ bits >> 16) * kNoiseFactors[1] + keys[1];
    bits = (bits ^ bits >> 15) * kNoiseFactors[2];
    out[i] = (bits >> 8) * 0x1p-24;
  }
}

// Gives whether an element was left alone.
bool update(Operands operands, const std::vector<Numbers>& in) {
  const auto& c = *static_cast<const Coefficients*>(operands[UpdateOperand::kCoefficients].data);
  const size_t moments = in.size() - UpdateOperand::kMoments;
  const DType dtype = operands[0].type->dtype;
  const double largest =
      dtype == DType::kFloat64 ? std::numeric_limits<double>::max() : range_of(dtype).second;
  bool has_skipped = false;
  for (size_t i = 0; i < in[0].size(); ++i) {
    const double g = in[UpdateOperand::kGradient][i] * in[UpdateOperand::kScale][0] + c.penalty * in[0][i];
    const double first = moments > 0 ? c.first_decay * in[UpdateOperand::kMoments][i] + c.first_share * g : g;
    const double second = moments > 1 ? c.second_decay * in.back()[i] + c.second_share * g * g : 0;
    const double step = moments > 1 ? first / (std::sqrt(second) * c.correction + c.epsilon) : first;
    const double fresh[] = {c.keep * in[0][i] - c.rate * step, first, second};
    const bool is_finite = std::ranges::all_of(fresh, [&](double x) { return std::abs(x) <= largest; });
    has_skipped = has_skipped || !is_finite;
    for (size_t k = 0; is_finite && k <= moments; ++k) {
      const Operand& target = operands[k == 0 ? 0 : UpdateOperand::kMoments + k - 1];
      storer<double>(dtype)(const_cast<void*>(target.data), static_cast<int64_t>(i), fresh[k]);
    }
  }
  return has_skipped;
}

}  // namespace

void training(const Node& node, Operands operands, void* output) {
  std::vector<Numbers> in;
  for (const Operand& operand : operands) in.push_back(numbers_in(operand));
  Numbers out(node.type.size());
  switch (node.op) {
    case Op::kBatchNorm: batch_norm(node.get<Norm>().epsilon, in, out); break;
    case Op::kColumnSums: column_sums(in, out); break;
    case Op::kWeightGradient: weight_gradient(node.get<WeightGradient>(), operands, in, out); break;
    case Op::kMaxPoolIndices: winners(node, operands[0].type->shape, in[0], out); break;
    case Op::kWindowGradient: spread(node.get<WindowGradient>(), operands[0].type->shape, in, out); break;
    case Op::kNoise:
      noise(noise_keys(node.get<Random>(), static_cast<const uint32_t*>(operands[0].data)), out);
      break;
    default: out[0] = update(operands, in) ? 1 : 0;
  }
  convert(DType::kFloat64, out.data(), node.type.dtype, output, node.type.size());
}

}  // namespace reference
}  // namespace hr::ir
