// Operators that combine or rank the values along axes.
#include "formats/tensorflow/rule.h"
#include "formats/tensorflow/tensors.h"

namespace hr::tensorflow {
namespace {

template <OnnxName kType>
Operands reducing(const RuleContext& ctx) {
  const Attributes attributes = {{"keepdims", ctx.node.flag("keep_dims") ? 1 : 0},
                                 {"noop_with_empty_axes", 1}};
  return {op(kType.text, {ctx.input(0), flatten(ctx.as_int64(1))}, attributes)};
}

template <OnnxName kType>
Operands place_of_extreme(const RuleContext& ctx) {
  constexpr int64_t kInt64 = 9;
  const Value x = ctx.input(0).dtype() == DType::kBool ? cast(ctx.input(0), DType::kUInt8) : ctx.input(0);
  const Value places = op(kType.text, {x}, {{"axis", ctx.constant_integer(1)}, {"keepdims", 0}});
  return {cast(places, dtype_from_tensorflow(ctx.node.integer("output_type", kInt64)))};
}

Operands running_sum(const RuleContext& ctx) {
  const Attributes attributes = {{"exclusive", ctx.node.integer("exclusive", 0)},
                                 {"reverse", ctx.node.integer("reverse", 0)}};
  return {op("CumSum", {ctx.input(0), ctx.input(1)}, attributes)};
}

Operands greatest_few(const RuleContext& ctx) {
  constexpr int64_t kInt32 = 3;
  const Values results = multi_op("TopK", {ctx.input(0), flatten(ctx.as_int64(1))}, 2);
  return {results[0], cast(results[1], dtype_from_tensorflow(ctx.node.integer("index_type", kInt32)))};
}

}  // namespace

std::span<const Rule> reduction_rules() {
  static constexpr Rule kRules[] = {
      {"All", reducing<"ReduceMin">},
      {"Any", reducing<"ReduceMax">},
      {"ArgMax", place_of_extreme<"ArgMax">},
      {"ArgMin", place_of_extreme<"ArgMin">},
      {"Cumsum", running_sum},
      {"Max", reducing<"ReduceMax">},
      {"Mean", reducing<"ReduceMean">},
      {"Min", reducing<"ReduceMin">},
      {"Prod", reducing<"ReduceProd">},
      {"Sum", reducing<"ReduceSum">},
      {"TopKV2", greatest_few},
  };
  return kRules;
}

}  // namespace hr::tensorflow
