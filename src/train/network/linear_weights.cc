#include "train/network/linear_weights.h"

#include <cmath>

#include "base/element.h"
#include "base/shape.h"
#include "lower/lowering.h"
#include "train/dataset.h"

namespace hr::train {

// Lowering has not run yet, so no shape or permutation can be trusted.
LinearWeight linear_weight_of(const GraphIndex& index, const NodeDef& node) {
  const bool is_conv = node.op == "Conv";
  if (!node.domain.empty() || !(is_conv || node.op == "MatMul" || node.op == "Gemm")) return {};
  size_t axis = is_conv || lower::NodeView(node, 0).flag("transB") ? 0 : 1;

  std::string name = node.inputs[1];
  while (index.find_weight(name) == nullptr) {
    const NodeDef* producer = index.find_producer(name);
    if (producer == nullptr) return {};
    if (producer->op == "Transpose") {
      const Axes order = lower::NodeView(*producer, 0).integers("perm", Axes{1, 0});
      if (axis >= order.size() || !is_permutation_of_rank(order, std::ssize(order))) return {};
      axis = order[axis];
    } else if (producer->op != "Cast" && producer->op != "Identity") {
      return {};
    }
    name = producer->inputs[0];
  }

  WeightDef* weight = index.find_weight(name);
  const size_t rank = weight->tensor.shape().size();
  const bool has_usual_shape = (is_conv || rank == 2) && axis < rank && weight->tensor.size() > 0;
  return has_usual_shape ? LinearWeight{weight, axis} : LinearWeight();
}

Tensor initial_weights(DType dtype, const Shape& shape, int64_t fan_in, std::mt19937_64& random) {
  std::vector<double> values(checked_size(shape));
  for (double& value : values) value = signed_uniform(random) / std::sqrt(fan_in);
  return convert(Tensor::of(values, shape), dtype);
}

}  // namespace hr::train
