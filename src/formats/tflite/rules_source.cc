// Operators that make a tensor out of sizes.
#include "formats/tflite/call.h"

namespace hr::tflite {
namespace {

// With both seeds 0, each process draws other numbers.
Values draw(const Call& call, const std::string& type, const Value& operand, Attributes attributes = {}) {
  const auto seed = call.options.number<uint64_t>(0) * 65'537 + call.options.number<uint64_t>(1);
  if (seed != 0) attributes["seed"] = static_cast<double>(seed % (1 << 24));
  return {op(type, {call.site.frame.local(operand)}, std::move(attributes))};
}

Value zeros(const Call& call) { return op("ConstantOfShape", {call.integers(0)}); }

Values range(const Call& call) {
  return {op("Range", {reshape(call[0], Shape()), reshape(call[1], Shape()), reshape(call[2], Shape())})};
}

}  // namespace

std::span<const Rule> source_rules() {
  static constexpr Rule kRules[] = {
      {"FILL",
       [](const Call& call) {
         return Values{op("Expand", {reshape(call[1], Shape()), call.integers(0)})};
       }},
      {"RANDOM_STANDARD_NORMAL", [](const Call& call) { return draw(call, "RandomNormalLike", zeros(call)); },
       114},
      {"RANDOM_UNIFORM", [](const Call& call) { return draw(call, "RandomUniformLike", zeros(call)); }, 114},
      {"MULTINOMIAL",
       [](const Call& call) {
         return draw(call, "Multinomial", call[0], {{"sample_size", call.known_number(1)}});
       },
       114},
      {"RANGE", range},
      {"ZEROS_LIKE", [](const Call& call) { return Values{filled(call.real(0), 0, sizes(call[0]))}; }},
  };
  return kRules;
}

}  // namespace hr::tflite
