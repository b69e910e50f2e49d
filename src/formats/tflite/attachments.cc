// The buffers inside a file that have formats of their own: custom options and training metadata.
#include <flatbuffers/flexbuffers.h>

#include "base/fail.h"
#include "formats/json.h"
#include "formats/tflite/file.h"

namespace hr::tflite {
namespace {

Tensor bytes_tensor(const void* data, size_t size) {
  return Tensor::view(DType::kUInt8, {static_cast<int64_t>(size)}, data).clone();
}

template <class Vector>
std::optional<Attribute> list_of(const Vector& items) {
  std::vector<int64_t> integers;
  std::vector<double> numbers;
  std::vector<std::string> texts;
  for (size_t i = 0; i < items.size(); ++i) {
    const flexbuffers::Reference item = items[i];
    if (item.IsIntOrUint() || item.IsBool()) integers.push_back(item.AsInt64());
    if (item.IsNumeric()) numbers.push_back(item.AsDouble());
    if (item.IsString()) texts.push_back(item.AsString().str());
  }
  if (integers.size() == items.size()) return integers;
  if (numbers.size() == items.size()) return numbers;
  return texts.size() == items.size() ? std::optional<Attribute>(texts) : std::nullopt;
}

std::optional<Attribute> attribute_of(const flexbuffers::Reference& value) {
  if (value.IsIntOrUint() || value.IsBool()) return value.AsInt64();
  if (value.IsFloat()) return value.AsDouble();
  if (value.IsString()) return value.AsString().str();
  if (value.IsBlob()) return bytes_tensor(value.AsBlob().data(), value.AsBlob().size());
  if (value.IsTypedVector()) return list_of(value.AsTypedVector());
  if (value.IsFixedTypedVector()) return list_of(value.AsFixedTypedVector());
  return value.IsUntypedVector() ? list_of(value.AsVector()) : std::nullopt;
}

Json describe_training(const std::string& bytes) {
  enum : uint8_t {
    kOptimizer = 1,
    kOptimizerOptions = 3,
    kLoss,
    kLossOptions = 6,
    kEpochs,
    kBatch,
    kReduction,
    kTrained
  };
  if (bytes.size() < 8 || bytes.substr(4, 4) != "CTR0") fail<ModelError>("it lacks the identifier CTR0");
  const FlatTable root = FlatTable::root_of(bytes);
  const auto named = [&](int slot, std::initializer_list<const char*> names) {
    const auto code = root.number<uint8_t>(slot);
    return code < names.size() ? names.begin()[code] : join("number ", code);
  };
  Json json = {{"optimizer", named(kOptimizer, {"sgd", "adam"})}};
  constexpr const char* kSettings[] = {"learning_rate", "beta_1", "beta_2", "epsilon"};
  for (int slot = 0; slot < (json["optimizer"] == "adam" ? 4 : 1); ++slot)
    json[kSettings[slot]] = as_written(root.table(kOptimizerOptions).number<float>(slot));
  json["loss"] =
      named(kLoss, {"sparse_categorical_crossentropy", "categorical_crossentropy", "mean_squared_error"});
  if (json["loss"] != "mean_squared_error") json["from_logits"] = root.table(kLossOptions).flag(0);
  json["loss_reduction"] = named(kReduction, {"sum_over_batch_size", "sum"});
  json["epochs"] = root.number<int32_t>(kEpochs);
  json["batch_size"] = root.number<int32_t>(kBatch);
  json["trainable_ops"] = root.numbers<int32_t>(kTrained);
  return json;
}

}  // namespace

Attributes custom_attributes(std::string_view options) {
  if (options.empty()) return {};
  const Tensor aligned = bytes_tensor(options.data(), options.size());
  Attributes whole = {{"options", aligned}};
  const uint8_t* start = aligned.values<uint8_t>().data();
  std::vector<uint8_t> visited;
  // A map's entries can share their data, so a large one could expand without measure.
  if (options.size() > 16 << 10 || !flexbuffers::VerifyBuffer(start, options.size(), &visited) ||
      !flexbuffers::GetRoot(start, options.size()).IsMap())
    return whole;
  const flexbuffers::Map map = flexbuffers::GetRoot(start, options.size()).AsMap();
  Attributes attributes;
  for (size_t i = 0; i < map.size(); ++i) {
    const std::optional<Attribute> value = attribute_of(map.Values()[i]);
    if (!value) return whole;
    attributes[map.Keys()[i].AsKey()] = *value;
  }
  return attributes;
}

Json describe(const File& file) {
  std::map<std::string, int64_t> operators;
  for (const Subgraph& graph : file.subgraphs) {
    for (const Operator& op : graph.operators) ++operators[op.name];
  }
  Json json = {{"format", file.is_circle ? "circle" : "tflite"},
               {"description", file.description},
               {"subgraphs", file.subgraphs.size()},
               {"operators", operators},
               {"signatures", Json::array()},
               {"metadata", Json::array()}};
  for (const Signature& signature : file.signatures) json["signatures"].push_back(signature.key);
  for (const auto& [name, bytes] : file.metadata) {
    json["metadata"].push_back(name);
    try {
      if (name == "CIRCLE_TRAINING" && !json.contains("training"))
        json["training"] = describe_training(std::string(bytes));
    } catch (const Error&) {
      rethrow_at("the training metadata");
    }
  }
  return json;
}

}  // namespace hr::tflite
