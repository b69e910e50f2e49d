// Changes that a parser lets through, so that they reach the compiler and the kernels.
#include <bit>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>

#include "fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace hr::fuzz {
namespace {

using Dice = std::mt19937;
using Wire = protozero::pbf_wire_type;

int64_t awkward_integer(Dice& dice, int bits) {
  if (dice() % 3 != 0) return static_cast<int64_t>(dice() % 8 == 0 ? dice() % 70 : dice() % 8) - 2;
  const uint64_t near_power = (uint64_t{1} << dice() % bits) + dice() % 3 - 1;
  return static_cast<int64_t>(dice() % 4 == 0 ? -near_power : near_power);
}

uint32_t awkward_float(Dice& dice) {
  constexpr float kValues[] = {0, -1, 0.5F, 2, 1e-40F, 1e-9F, 1e9F, 3e38F, INFINITY, -INFINITY, NAN};
  return std::bit_cast<uint32_t>(kValues[dice() % std::size(kValues)]);
}

struct Field {
  uint32_t tag = 0;
  Wire wire = Wire::varint;
  uint64_t number = 0;
  std::string bytes = {};
};

// Empty unless `message` is one.
std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader in(message.data(), message.size()); in.next();) {
      Field& field = fields.emplace_back(Field{in.tag(), in.wire_type()});
      if (field.wire == Wire::length_delimited) field.bytes = in.get_string();
      if (field.wire == Wire::varint) field.number = in.get_uint64();
      if (field.wire == Wire::fixed32) field.number = in.get_fixed32();
      if (field.wire == Wire::fixed64) field.number = in.get_fixed64();
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string message_of(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer out(message);
  for (const Field& field : fields) {
    if (field.wire == Wire::length_delimited) out.add_string(field.tag, field.bytes);
    if (field.wire == Wire::varint) out.add_uint64(field.tag, field.number);
    if (field.wire == Wire::fixed32) out.add_fixed32(field.tag, static_cast<uint32_t>(field.number));
    if (field.wire == Wire::fixed64) out.add_fixed64(field.tag, field.number);
  }
  return message;
}

bool is_name(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char letter) { return letter >= ' '; });
}

void change_bytes(std::string& bytes, Dice& dice) {
  if (!is_name(bytes) && bytes.size() % 8 == 0 && dice() % 2 == 0) {
    const int64_t value = awkward_integer(dice, 64);
    std::memcpy(&bytes[dice() % bytes.size() / 8 * 8], &value, 8);
  } else if (!is_name(bytes) && bytes.size() % 4 == 0) {
    mutate_word({reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()}, dice());
  } else {
    const size_t size = bytes.size();
    bytes.resize(size + 16);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }
}

// Names are much of a model, and changing one mostly breaks it, so they are seldom picked.
size_t pick_field(const std::vector<Field>& fields, Dice& dice) {
  std::vector<double> weights;
  for (const Field& field : fields)
    weights.push_back(field.wire != Wire::length_delimited ? 4
                      : is_name(field.bytes)               ? 1
                                                           : 2 * std::sqrt(field.bytes.size()));
  return std::discrete_distribution<size_t>(weights.begin(), weights.end())(dice);
}

void change_message(std::string& message, Dice& dice) {
  // Earlier fields, by tag. They bring the attributes, types and operators of other models.
  static std::map<uint32_t, std::array<Field, 32>> seen;
  std::vector<Field> fields = is_name(message) ? std::vector<Field>() : fields_of(message);
  if (fields.empty()) return change_bytes(message, dice);
  const auto field = fields.begin() + static_cast<int64_t>(pick_field(fields, dice));
  Field& other = seen[field->tag % 32][dice() % 32];
  if (const auto choice = dice() % (is_name(field->bytes) ? 8 : 40); choice == 0) {
    fields.erase(field);
  } else if (choice == 1) {
    fields.insert(field, Field(*field));
  } else if (choice == 2 && other.tag != 0) {
    dice() % 2 == 0 ? void(fields.insert(field, other)) : void(*field = other);
  } else if (field->wire == Wire::length_delimited) {
    other = *field, change_message(field->bytes, dice);
  } else {
    field->number = field->wire == Wire::fixed32 ? awkward_float(dice) : awkward_integer(dice, 64);
  }
  message = message_of(fields);
}

void change_json(nlohmann::json& json, Dice& dice) {
  // Earlier members. They bring the keys and the values of other files.
  static std::array<std::pair<std::string, nlohmann::json>, 256> seen;
  auto& [key, value] = seen[dice() % seen.size()];
  if (json.is_structured() && !json.empty() && dice() % 32 != 0) {
    const auto item = std::next(json.begin(), static_cast<int64_t>(dice() % json.size()));
    if (const auto choice = dice() % 16; choice == 0) {
      json.erase(item);
    } else if (choice <= 2) {
      json.is_object() ? void(json[key] = value)
                       : json.push_back(choice == 1 ? nlohmann::json(*item) : value);
    } else {
      if (json.is_object()) key = item.key(), value = *item;
      change_json(*item, dice);
    }
  } else if (dice() % 4 == 0) {
    json = value;
  } else if (json.is_string()) {
    std::string& text = json.get_ref<std::string&>();
    text.starts_with('{') ? void(text = mutate_json(text, dice())) : change_bytes(text, dice);
  } else if (json.is_boolean()) {
    json = !json.get<bool>();
  } else {
    dice() % 8 == 0 ? json = std::bit_cast<float>(awkward_float(dice)) : json = awkward_integer(dice, 64);
  }
}

}  // namespace

std::string mutate_json(std::string_view text, uint32_t seed) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return std::string(text);
  Dice dice(seed);
  change_json(json, dice);
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

std::string mutate_message(std::string_view message, uint32_t seed) {
  Dice dice(seed);
  std::string changed(message);
  change_message(changed, dice);
  return changed;
}

void mutate_word(std::span<uint8_t> bytes, uint32_t seed) {
  Dice dice(seed);
  if (bytes.size() < 4) return;
  const uint32_t word =
      dice() % 8 == 0 ? awkward_float(dice) : static_cast<uint32_t>(awkward_integer(dice, 32));
  std::memcpy(&bytes[dice() % (bytes.size() / 4) * 4], &word, 4);
}

}  // namespace hr::fuzz
