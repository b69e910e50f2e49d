// Operators that make a tensor out of sizes.
#include <span>
#include <string>
#include <utility>

#include "formats/tflite/options.h"
#include "formats/tflite/rule.h"

namespace hr::tflite {
namespace {

// With both seeds 0, each process draws other numbers.
Values draw(const OperatorContext& ctx, const std::string& type, const Value& operand,
            Attributes attributes = {}) {
  const auto seed = ctx.options.number<uint64_t>(RandomOptions::kSeed) * 65'537 +
                    ctx.options.number<uint64_t>(RandomOptions::kSeed2);
  // ONNX's seed is a float32, which holds 24 bits.
  if (seed != 0) attributes["seed"] = static_cast<double>(seed % (1 << 24));
  // In a loop, each iteration must draw anew, even if the operand comes from outside.
  return {op(type, {ctx.scope.frame.local(operand)}, std::move(attributes))};
}

Values random_normal(const OperatorContext& ctx) {
  return draw(ctx, "RandomNormalLike", op("ConstantOfShape", {ctx.as_int64(0)}));
}

Values random_uniform(const OperatorContext& ctx) {
  return draw(ctx, "RandomUniformLike", op("ConstantOfShape", {ctx.as_int64(0)}));
}

Values multinomial(const OperatorContext& ctx) {
  return draw(ctx, "Multinomial", ctx.input(0), {{"sample_size", ctx.constant_integer(1)}});
}

Values fill_rule(const OperatorContext& ctx) {
  return {op("Expand", {as_scalar(ctx.input(1)), ctx.as_int64(0)})};
}

Values range_rule(const OperatorContext& ctx) {
  return {op("Range", {as_scalar(ctx.input(0)), as_scalar(ctx.input(1)), as_scalar(ctx.input(2))})};
}

Values zeros_like_rule(const OperatorContext& ctx) {
  return {filled(ctx.real(0), 0, shape_of(ctx.input(0)))};
}

}  // namespace

std::span<const Rule> generator_rules() {
  static constexpr Rule kRules[] = {
      {"FILL", fill_rule},
      {"MULTINOMIAL", multinomial, RandomOptions::kTag},
      {"RANDOM_STANDARD_NORMAL", random_normal, RandomOptions::kTag},
      {"RANDOM_UNIFORM", random_uniform, RandomOptions::kTag},
      {"RANGE", range_rule},
      {"ZEROS_LIKE", zeros_like_rule},
  };
  return kRules;
}

}  // namespace hr::tflite
