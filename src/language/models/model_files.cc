#include "language/models/model_files.h"

#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"

namespace hr::language {

const ir::EncodingTraits& form_of(const StoredTensor& tensor, std::string_view name) {
  if (tensor.form != nullptr) return *tensor.form;
  std::string known;
  for (const ir::EncodingTraits& form : ir::kEncodings) known += join(known.empty() ? "" : ", ", form.name);
  fail<ModelError>("tensor ", quote(name), " has type ", printable(tensor.type_name),
                   ", but the types that Headrace reads are ", known);
}

std::vector<float> values_of(const StoredTensor& tensor, std::string_view name) {
  const ir::Encoding encoding = form_of(tensor, name).encoding;
  expect_room(product(tensor.shape) * sizeof(float));
  std::vector<float> values(product(tensor.shape));
  decode_row(encoding, encoding, reinterpret_cast<const std::byte*>(tensor.bytes.data()), std::ssize(values),
             values.data());
  tensor.file->check_unchanged();
  return values;
}

}  // namespace hr::language
