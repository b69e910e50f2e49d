// Changes that a parser lets through, so that they reach the compiler and the kernels.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>

#include "fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace hr::fuzz {
namespace {

using Random = std::mt19937;
using Wire = protozero::pbf_wire_type;

int64_t edge_case_integer(Random& random, int bits) {
  if (random() % 3 != 0) return static_cast<int64_t>(random() % 8 == 0 ? random() % 70 : random() % 8) - 2;
  const uint64_t near_power = (uint64_t{1} << random() % bits) + random() % 3 - 1;
  return static_cast<int64_t>(random() % 4 == 0 ? -near_power : near_power);
}

uint32_t edge_case_float(Random& random) {
  constexpr float kValues[] = {0, -1, 0.5F, 2, 1e-40F, 1e-9F, 1e9F, 3e38F, INFINITY, -INFINITY, NAN};
  return std::bit_cast<uint32_t>(kValues[random() % std::size(kValues)]);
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

void change_bytes(std::string& bytes, Random& random) {
  if (!is_name(bytes) && bytes.size() % 8 == 0 && random() % 2 == 0) {
    const int64_t value = edge_case_integer(random, 64);
    std::memcpy(&bytes[random() % bytes.size() / 8 * 8], &value, 8);
  } else if (!is_name(bytes) && bytes.size() % 4 == 0) {
    mutate_word({reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()}, random());
  } else {
    const size_t size = bytes.size();
    bytes.resize(size + 16);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }
}

// Names are much of a model, and changing one mostly breaks it, so they are seldom picked.
size_t pick_field(const std::vector<Field>& fields, Random& random) {
  std::vector<double> weights;
  for (const Field& field : fields) {
    if (field.wire != Wire::length_delimited) {
      weights.push_back(4);
    } else {
      weights.push_back(is_name(field.bytes) ? 1 : 2 * std::sqrt(field.bytes.size()));
    }
  }
  return std::discrete_distribution<size_t>(weights.begin(), weights.end())(random);
}

void change_message(std::string& message, Random& random) {
  // Earlier fields, by tag. They bring the attributes, types and operators of other models.
  static std::map<uint32_t, std::array<Field, 32>> seen;
  std::vector<Field> fields = is_name(message) ? std::vector<Field>() : fields_of(message);
  if (fields.empty()) {
    change_bytes(message, random);
    return;
  }
  const auto field = fields.begin() + static_cast<int64_t>(pick_field(fields, random));
  Field& other = seen[field->tag % 32][random() % 32];
  const auto choice = random() % (is_name(field->bytes) ? 8 : 40);
  if (choice == 0) {
    fields.erase(field);
  } else if (choice == 1) {
    fields.insert(field, Field(*field));
  } else if (choice == 2 && other.tag != 0) {
    if (random() % 2 == 0) {
      fields.insert(field, other);
    } else {
      *field = other;
    }
  } else if (field->wire == Wire::length_delimited) {
    other = *field;
    change_message(field->bytes, random);
  } else {
    field->number = field->wire == Wire::fixed32 ? edge_case_float(random) : edge_case_integer(random, 64);
  }
  message = message_of(fields);
}

void change_json(nlohmann::json& json, Random& random) {
  // Earlier members. They bring the keys and the values of other files.
  static std::array<std::pair<std::string, nlohmann::json>, 256> seen;
  auto& [key, value] = seen[random() % seen.size()];
  if (json.is_structured() && !json.empty() && random() % 32 != 0) {
    const auto item = std::next(json.begin(), static_cast<int64_t>(random() % json.size()));
    const auto choice = random() % 16;
    if (choice == 0) {
      json.erase(item);
    } else if (choice <= 2 && json.is_object()) {
      json[key] = value;
    } else if (choice <= 2) {
      json.push_back(choice == 1 ? nlohmann::json(*item) : value);
    } else {
      if (json.is_object()) {
        key = item.key();
        value = *item;
      }
      change_json(*item, random);
    }
  } else if (random() % 4 == 0) {
    json = value;
  } else if (json.is_string()) {
    std::string& text = json.get_ref<std::string&>();
    if (text.starts_with('{')) {
      text = mutate_json(text, random());
    } else {
      change_bytes(text, random);
    }
  } else if (json.is_boolean()) {
    json = !json.get<bool>();
  } else if (random() % 8 == 0) {
    json = std::bit_cast<float>(edge_case_float(random));
  } else {
    json = edge_case_integer(random, 64);
  }
}

}  // namespace

std::string mutate_json(std::string_view text, uint32_t seed) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return std::string(text);
  Random random(seed);
  change_json(json, random);
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

std::string mutate_message(std::string_view message, uint32_t seed) {
  Random random(seed);
  std::string changed(message);
  change_message(changed, random);
  return changed;
}

void mutate_word(std::span<uint8_t> bytes, uint32_t seed) {
  Random random(seed);
  if (bytes.size() < 4) return;
  const uint32_t word =
      random() % 8 == 0 ? edge_case_float(random) : static_cast<uint32_t>(edge_case_integer(random, 32));
  std::memcpy(&bytes[random() % (bytes.size() / 4) * 4], &word, 4);
}

}  // namespace hr::fuzz
