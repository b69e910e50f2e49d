#include "serve/models/endpoint.h"

#include "base/fail.h"

namespace hr::serve {

Port Port::of(std::string name, const TensorSpec& spec) {
  if (spec.key_dtype) return {std::move(name), kBytesType, {spec.is_sequence ? -1 : 1}};
  const std::optional<std::string_view> datatype = datatype_of(spec.dtype);
  if (!datatype || spec.is_sequence) {
    fail<ModelError>(quote(spec.name), " is ", describe(spec),
                     ", which the protocol lacks; serve a pipeline that converts it");
  }
  Shape shape;
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>(1))) shape.push_back(dim.size.value_or(-1));
  return {std::move(name), *datatype, std::move(shape)};
}

std::string_view Endpoint::kind_name() const {
  if (kind == Kind::kModel) return "model";
  return kind == Kind::kPipeline ? "pipeline" : "language model";
}

}  // namespace hr::serve
