// The operations that only training needs. They compute on copies of their operands in float64.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/element.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

using Numbers = std::vector<double>;

Numbers numbers_in(const Operand& x) {
  Numbers numbers(x.type->size());
  convert(x.type->dtype, x.data, DType::kFloat64, numbers.data(), x.type->size());
  return numbers;
}

// Makes a Form of a function that fills a result of zeros.
template <void (*kCompute)(const Node& node, Operands in, Numbers& result)>
void in_float64(const Node& node, Operands in, void* out) {
  Numbers result(node.type.size());
  kCompute(node, in, result);
  convert(DType::kFloat64, result.data(), node.type.dtype, out, node.type.size());
}

void batch_norm(const Node& node, Operands in, Numbers& result) {
  const Numbers x = numbers_in(in[0]);
  const Numbers scale = numbers_in(in[1]);
  const Numbers shift = numbers_in(in[2]);
  const double epsilon = node.get<Norm>().epsilon;
  const size_t columns = scale.size();
  const double rows = static_cast<double>(x.size()) / static_cast<double>(columns);
  Numbers mean(columns);
  for (size_t i = 0; i < x.size(); ++i) mean[i % columns] += x[i] / rows;
  Numbers variance(columns);
  for (size_t i = 0; i < x.size(); ++i) variance[i % columns] += std::pow(x[i] - mean[i % columns], 2) / rows;
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t c = i % columns;
    result[i] = (x[i] - mean[c]) / std::sqrt(variance[c] + epsilon) * scale[c] + shift[c];
  }
}

void column_sums(const Node&, Operands in, Numbers& result) {
  const Numbers a = numbers_in(in[0]);
  const Numbers b = numbers_in(in[1]);
  const Numbers centre_of_a = numbers_in(in[2]);
  const Numbers centre_of_b = numbers_in(in[3]);
  const size_t columns = centre_of_a.size();
  for (size_t i = 0; i < a.size(); ++i) {
    const size_t c = i % columns;
    result[c] += a[i] - centre_of_a[c];
    result[columns + c] += (a[i] - centre_of_a[c]) * (b[i] - centre_of_b[c]);
  }
}

void weight_gradient(const Node& node, Operands in, Numbers& result) {
  const auto& attrs = node.get<WeightGradient>();
  const Numbers x = numbers_in(in[0]);
  const Numbers gradient = numbers_in(in[1]);
  const Shape& image = in[0].type->shape;
  const int64_t filters = in[1].type->shape.back();
  const int64_t channels = image.back() / attrs.groups;
  for_each_index(in[1].type->shape, [&](const Index& index, int64_t position) {
    const int64_t filter = position % filters;
    const int64_t first_channel = filter / (filters / attrs.groups) * channels;
    for_each_tap(attrs.window, image, index, [&](int64_t tap, int64_t pixel) {
      for (int64_t c = 0; c < channels; ++c)
        result[(tap * channels + c) * filters + filter] += x[pixel + first_channel + c] * gradient[position];
    });
  });
}

void max_pool_indices(const Node& node, Operands in, Numbers& result) {
  const Numbers x = numbers_in(in[0]);
  const Shape& image = in[0].type->shape;
  for_each_index(node.type.shape, [&](const Index& index, int64_t position) {
    const int64_t channel = position % image.back();
    double largest = -INFINITY;
    for_each_tap(node.get<Pool>().window, image, index, [&](int64_t tap, int64_t pixel) {
      if (x[pixel + channel] > largest) {
        largest = x[pixel + channel];
        result[position] = static_cast<double>(tap);
      }
    });
  });
}

void window_gradient(const Node& node, Operands in, Numbers& result) {
  const auto& attrs = node.get<WindowGradient>();
  const Numbers gradient = numbers_in(in[0]);
  const Numbers weights_or_indices = numbers_in(in[1]);
  const int64_t channels = attrs.image.back();
  for_each_index(in[0].type->shape, [&](const Index& index, int64_t position) {
    const int64_t channel = position % channels;
    for_each_tap(attrs.window, attrs.image, index, [&](int64_t tap, int64_t pixel) {
      if (!attrs.is_max_pool) {
        result[pixel + channel] += gradient[position] * weights_or_indices[tap * channels + channel];
      } else if (weights_or_indices[position] == static_cast<double>(tap)) {
        result[pixel + channel] += gradient[position];
      }
    });
  });
}

// One element's weight, first moment and second moment.
using OptimizerState = std::array<double, 3>;

OptimizerState updated(const OptimizerState& state, size_t moments, double gradient, const Coefficients& c) {
  const double g = gradient + c.penalty * state[0];
  const double first = moments > 0 ? c.first_decay * state[1] + c.first_share * g : g;
  const double second = moments > 1 ? c.second_decay * state[2] + c.second_share * g * g : 0;
  const double step = moments > 1 ? first / (std::sqrt(second) * c.correction + c.epsilon) : first;
  return {c.keep * state[0] - c.rate * step, first, second};
}

void update(const Node&, Operands in, Numbers& result) {
  const Coefficients& coefficients = *elements<Coefficients>(in[UpdateOperand::kCoefficients]);
  const double scale = *elements<double>(in[UpdateOperand::kScale]);
  const Numbers gradient = numbers_in(in[UpdateOperand::kGradient]);
  std::vector<void*> tensors = {const_cast<void*>(in[UpdateOperand::kWeight].data)};
  for (const Operand& moment : in.subspan(UpdateOperand::kMoments))
    tensors.push_back(const_cast<void*>(moment.data));

  const DType dtype = in[UpdateOperand::kWeight].type->dtype;
  const Load<double> read = loader<double>(dtype);
  const Store<double> write = storer<double>(dtype);
  const double largest =
      dtype == DType::kFloat64 ? std::numeric_limits<double>::max() : range_of(dtype).second;
  for (int64_t i = 0; i < std::ssize(gradient); ++i) {
    OptimizerState state = {};
    for (size_t k = 0; k < tensors.size(); ++k) state[k] = read(tensors[k], i);
    state = updated(state, tensors.size() - 1, gradient[i] * scale, coefficients);
    if (std::ranges::all_of(state, [&](double x) { return std::abs(x) <= largest; })) {
      for (size_t k = 0; k < tensors.size(); ++k) write(tensors[k], i, state[k]);
    } else {
      result[0] = 1;
    }
  }
}

}  // namespace

Form training_form(Op op) {
  switch (op) {
    case Op::kBatchNorm: return in_float64<batch_norm>;
    case Op::kColumnSums: return in_float64<column_sums>;
    case Op::kWeightGradient: return in_float64<weight_gradient>;
    case Op::kMaxPoolIndices: return in_float64<max_pool_indices>;
    case Op::kWindowGradient: return in_float64<window_gradient>;
    case Op::kUpdate: return in_float64<update>;
    default: return nullptr;
  }
}

}  // namespace hr::ir::reference
