#include "lower/common/literals.h"

#include <optional>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"

namespace hr::lower {

ir::Literal keyed_by_contents(Tensor tensor) {
  Hasher hasher;
  hasher.add(tensor.dtype());
  hasher.add(tensor.shape());
  hasher.add(digest_of(bytes_in(tensor)));
  return {std::move(tensor), hasher.finish()};
}

Tensor floats_in_shape(std::span<const double> numbers, Shape shape) {
  const Tensor doubles = Tensor::view(DType::kFloat64, {std::ssize(numbers)}, numbers.data());
  return convert(doubles, DType::kFloat32).reshaped(std::move(shape));
}

static Tensor vector_in_attribute(const Attribute& attribute) {
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) return Tensor::of(*texts);
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute)) return Tensor::of(*integers);
  if (const auto* numbers = std::get_if<std::vector<double>>(&attribute))
    return floats_in_shape(*numbers, {std::ssize(*numbers)});
  const auto& tensor = std::get<Tensor>(attribute);
  return tensor.reshaped({tensor.size()});
}

Tensor only_list(const NodeView& node, std::string_view stem, StringTable& strings) {
  std::optional<Tensor> list;
  for (const std::string_view kind : {"_strings", "_int64s", "_ints", "_floats", "_tensor"}) {
    const auto found = node.def().attributes.find(join(stem, kind));
    if (found == node.def().attributes.end()) continue;
    Tensor given = vector_in_attribute(found->second);
    // Some converters write the lists that they do not use, and leave them empty.
    if (list && given.size() == 0) continue;
    if (list && list->size() > 0) fail<ModelError>("it has more than one attribute ", stem, "_*");
    list = std::move(given);
  }
  if (!list) fail<ModelError>("it needs one of the attributes ", stem, "_*");
  return strings.encode(*list);
}

}  // namespace hr::lower
