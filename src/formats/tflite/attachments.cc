// The buffers inside a file that have formats of their own: custom options and training metadata.
#include <flatbuffers/flexbuffers.h>

#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fail.h"
#include "formats/json.h"
#include "formats/tflite/file.h"

namespace hr::tflite {
namespace {

Tensor bytes_tensor(const void* data, size_t size) {
  return Tensor::view(DType::kUInt8, {static_cast<int64_t>(size)}, data).clone();
}

// Nothing if the items are of mixed kinds.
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

// The tables of circle's training schema.
struct TrainingSlot {
  enum : uint8_t {
    kOptimizer = 1,
    kOptimizerOptions = 3,
    kLoss,
    kLossOptions = 6,
    kEpochs,
    kBatchSize,
    kLossReduction,
    kTrainableOps
  };
};

struct OptimizerSlot {
  enum : uint8_t { kLearningRate, kBeta1, kBeta2, kEpsilon };
};

struct LossSlot {
  enum : uint8_t { kFromLogits };
};

std::string enum_name(const FlatTable& table, int slot, std::initializer_list<const char*> names) {
  const auto code = table.number<uint8_t>(slot);
  return code < names.size() ? names.begin()[code] : join("number ", code);
}

// `bytes` is a copy, because a buffer inside the file need not be aligned.
Json describe_training(const std::string& bytes) {
  if (identifier_of(bytes) != "CTR0") fail<ModelError>("it lacks the identifier CTR0");
  const FlatTable root = FlatTable::root_of(bytes);
  Json json = {{"optimizer", enum_name(root, TrainingSlot::kOptimizer, {"sgd", "adam"})}};
  const FlatTable optimizer = root.table(TrainingSlot::kOptimizerOptions);
  json["learning_rate"] = as_written(optimizer.number<float>(OptimizerSlot::kLearningRate));
  if (json["optimizer"] == "adam") {
    json["beta_1"] = as_written(optimizer.number<float>(OptimizerSlot::kBeta1));
    json["beta_2"] = as_written(optimizer.number<float>(OptimizerSlot::kBeta2));
    json["epsilon"] = as_written(optimizer.number<float>(OptimizerSlot::kEpsilon));
  }
  json["loss"] =
      enum_name(root, TrainingSlot::kLoss,
                {"sparse_categorical_crossentropy", "categorical_crossentropy", "mean_squared_error"});
  if (json["loss"] != "mean_squared_error")
    json["from_logits"] = root.table(TrainingSlot::kLossOptions).flag(LossSlot::kFromLogits);
  json["loss_reduction"] = enum_name(root, TrainingSlot::kLossReduction, {"sum_over_batch_size", "sum"});
  json["epochs"] = root.number<int32_t>(TrainingSlot::kEpochs);
  json["batch_size"] = root.number<int32_t>(TrainingSlot::kBatchSize);
  json["trainable_ops"] = root.numbers<int32_t>(TrainingSlot::kTrainableOps);
  return json;
}

// Nothing unless the bytes are a map of values that attributes can hold.
std::optional<Attributes> read_flex_map(std::span<const uint8_t> bytes) {
  // A map's entries can share their data, so a large one could take far more memory than its own size.
  constexpr size_t kMaxBytes = 16 << 10;
  std::vector<uint8_t> visited;
  if (bytes.size() > kMaxBytes || !flexbuffers::VerifyBuffer(bytes.data(), bytes.size(), &visited))
    return std::nullopt;
  const flexbuffers::Reference root = flexbuffers::GetRoot(bytes.data(), bytes.size());
  if (!root.IsMap()) return std::nullopt;
  const flexbuffers::Map map = root.AsMap();
  Attributes attributes;
  for (size_t i = 0; i < map.size(); ++i) {
    const std::optional<Attribute> value = attribute_of(map.Values()[i]);
    if (!value) return std::nullopt;
    attributes[map.Keys()[i].AsKey()] = *value;
  }
  return attributes;
}

}  // namespace

Attributes custom_attributes(std::string_view options) {
  if (options.empty()) return {};
  const Tensor aligned = bytes_tensor(options.data(), options.size());
  return read_flex_map(aligned.values<uint8_t>()).value_or(Attributes{{"options", aligned}});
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
    if (name != "CIRCLE_TRAINING" || json.contains("training")) continue;
    try {
      json["training"] = describe_training(std::string(bytes));
    } catch (const Error&) {
      rethrow_at("the training metadata");
    }
  }
  return json;
}

}  // namespace hr::tflite
