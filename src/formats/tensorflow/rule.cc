#include "formats/tensorflow/rule.h"

#include "base/fail.h"

namespace hr::tensorflow {

const Operand& RuleContext::operand(size_t index) const {
  if (index >= inputs.size())
    fail<ModelError>("it has ", count_of(inputs.size(), "input"), ", but needs ", index + 1);
  return inputs[index];
}

static Unsupported computed_input(size_t index) {
  return Unsupported(join("whose input ", index, " is computed"));
}

const Shape& RuleContext::constant_integers(size_t index) const {
  const std::optional<Shape>& integers = operand(index).integers;
  if (!integers) throw computed_input(index);
  return *integers;
}

int64_t RuleContext::constant_integer(size_t index) const {
  const Shape& integers = constant_integers(index);
  if (integers.size() != 1) fail<ModelError>("input ", index, " is ", integers, ", but must be one integer");
  return integers[0];
}

const Shape& RuleContext::constant_shape(size_t index, int64_t rank) const {
  const std::optional<Shape>& shape = operand(index).shape;
  if (!shape) throw computed_input(index);
  if (std::ssize(*shape) != rank)
    fail<ModelError>("input ", index, " has shape ", *shape, ", but must have ", rank, " axes");
  return *shape;
}

int64_t RuleContext::list_length(size_t index) const {
  const Operand& list = operand(index);
  const std::optional<int64_t> length = list.stacked ? list.stacked : list.last_size;
  if (!length) throw computed_input(index);
  return *length;
}

size_t RuleContext::output_count(std::string_view attribute) const {
  const int64_t count = node.integer(attribute);
  if (count < 1 || count > UINT16_MAX) fail<ModelError>("it cannot have ", count, " outputs");
  return count;
}

}  // namespace hr::tensorflow
