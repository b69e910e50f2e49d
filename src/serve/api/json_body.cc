#include "serve/api/json_body.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/element.h"
#include "base/fail.h"
#include "base/shape.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

namespace ondemand = simdjson::ondemand;
using ondemand::json_type;

// `text` must have simdjson's padding behind it.
template <class Read>
void read_document(std::string_view text, const Read& read) {
  try {
    ondemand::parser parser;
    // In a build with its own checks, simdjson keeps a note for each level.
    if (parser.allocate(text.size(), 2 * kMaxJsonDepth) != simdjson::SUCCESS) throw std::bad_alloc();
    ondemand::document document = parser.iterate(text, text.size() + simdjson::SIMDJSON_PADDING);
    read(document);
    if (document.current_location().error() == simdjson::SUCCESS)
      fail<InputError>("the JSON goes on after its end; binary data needs Inference-Header-Content-Length");
  } catch (const simdjson::simdjson_error& error) {
    fail<InputError>("the body is not valid JSON: ", error.what());
  }
}

void check_depth(int depth) {
  if (depth > kMaxJsonDepth) fail<InputError>("the JSON is nested more than ", kMaxJsonDepth, " deep");
}

class TreeReader {
 public:
  /// Null if there are no tensors.
  explicit TreeReader(std::vector<std::string_view>* lists) : lists_(lists) {}

  Json read_object(ondemand::object object, int depth) {
    // The request, its "inputs" and one of those.
    constexpr int kDepthOfTensors = 3;
    // Growing would copy the values, since the keys are constant.
    constexpr size_t kUsualKeys = 4;
    Json result = Json::object();
    result.get_ref<Json::object_t&>().reserve(kUsualKeys);
    for (ondemand::field field : object) {
      const std::string key(field.unescaped_key().value());
      if (result.contains(key)) fail<InputError>("the key ", quote(key), " appears twice in one object");
      if (result.size() == kMaxKeys) refuse(Status::kTooLarge, "an object has more than ", kMaxKeys, " keys");
      const bool is_data = lists_ != nullptr && depth == kDepthOfTensors && key == "data";
      result.emplace(key, is_data ? set_aside(field.value()) : read(field.value(), depth + 1));
    }
    return result;
  }

 private:
  // Gives the number by which `read_array` finds the list.
  Json set_aside(ondemand::value value) {
    if (value.type() != json_type::array) fail<InputError>(R"(a tensor's "data" must be a list)");
    count_value();
    lists_->push_back(value.get_array().value().raw_json());
    return lists_->size() - 1;
  }

  void count_value() {
    if (++values_ > kMaxJsonValues)
      refuse(Status::kTooLarge, "the JSON has more than ", kMaxJsonValues, " values");
  }

  static Json read_number(ondemand::value value) {
    if (int64_t number = 0; value.get_int64().get(number) == simdjson::SUCCESS) return number;
    if (uint64_t number = 0; value.get_uint64().get(number) == simdjson::SUCCESS) return number;
    return value.get_double().value();
  }

  Json read(ondemand::value value, int depth) {
    check_depth(depth);
    count_value();
    switch (value.type()) {
      case json_type::object: return read_object(value.get_object(), depth);
      case json_type::number: return read_number(value);
      case json_type::string: return value.get_string().value();
      case json_type::boolean: return value.get_bool().value();
      case json_type::null:
        if (!value.is_null()) throw simdjson::simdjson_error(simdjson::N_ATOM_ERROR);
        return nullptr;
      case json_type::array: break;
    }
    Json list = Json::array();
    for (ondemand::value item : value.get_array()) list.push_back(read(item, depth + 1));
    return list;
  }

  std::vector<std::string_view>* lists_;
  size_t values_ = 0;
};

std::string_view token_of(ondemand::value& value) {
  constexpr size_t kLongest = 40;
  const std::string_view token = value.raw_json_token();
  return token.substr(0, std::min(token.find_last_not_of(" \t\r\n") + 1, kLongest));
}

// Python writes these bare, and the server as strings.
std::optional<double> number_that_json_lacks(std::string_view token) {
  if (token.starts_with('"') && token.ends_with('"') && token.size() > 1)
    token = token.substr(1, token.size() - 2);
  if (token == "NaN") return NAN;
  if (token == "Infinity") return INFINITY;
  if (token == "-Infinity") return -INFINITY;
  return std::nullopt;
}

class DataReader {
 public:
  explicit DataReader(Array& array)
      : array_(array), shape_(shape_of(array)), size_(product(shape_)), tensor_(std::get_if<Tensor>(&array)) {
    if (tensor_ == nullptr || !is_float(tensor_->dtype())) return;
    store_float_ = storer<double>(tensor_->dtype());
    load_float_ = loader<double>(tensor_->dtype());
  }

  void read_all(ondemand::array list) {
    read_list(list, /*depth=*/1);
    expect_elements(shape_, count_);
  }

 private:
  void read_list(ondemand::array list, int depth) {
    check_depth(depth);
    for (ondemand::value item : list) {
      if (item.raw_json_token().starts_with('[')) {
        const int64_t first = count_;
        read_list(item.get_array(), depth + 1);
        check_nesting(count_ - first);
        continue;
      }
      if (count_ == size_) expect_elements(shape_, count_ + 1);
      read_element(item);
      ++count_;
    }
  }

  // Lists that cut across the shape's rows are meant for another shape.
  void check_nesting(int64_t elements) const {
    for (int64_t axis = 0; axis <= std::ssize(shape_); ++axis) {
      if (product(std::span(shape_).subspan(axis)) == elements) return;
    }
    fail<InputError>("the data has an inner list of ", count_of(elements, "element"),
                     ", which does not fit the shape ", shape_);
  }

  [[noreturn]] void refuse_element(ondemand::value& item) const {
    fail<InputError>("element ", count_, " is ", printable(token_of(item)), ", which ", datatype_of(array_),
                     " cannot hold");
  }

  void read_element(ondemand::value& item) {
    if (tensor_ == nullptr) {
      std::string_view text;
      if (item.get_string().get(text) != simdjson::SUCCESS) refuse_element(item);
      std::get<Texts>(array_).items.emplace_back(text);
    } else if (store_float_ != nullptr) {
      read_float(item);
    } else {
      read_integer(item);
    }
  }

  void read_float(ondemand::value& item) {
    // Below the largest float16, no type overflows.
    constexpr double kAlwaysInRange = 65504;
    double number = 0;
    if (item.get_double().get(number) != simdjson::SUCCESS) {
      const std::optional<double> special = number_that_json_lacks(token_of(item));
      if (!special) refuse_element(item);
      number = *special;
    }
    store_float_(tensor_->mutable_data(), count_, number);
    if (std::abs(number) > kAlwaysInRange && std::isfinite(number) &&
        std::isinf(load_float_(tensor_->data(), count_)))
      refuse_element(item);
  }

  void read_integer(ondemand::value& item) {
    const DType dtype = tensor_->dtype();
    if (int64_t number = 0; item.get_int64().get(number) == simdjson::SUCCESS)
      return store_integer(*tensor_, count_, number);
    if (bool truth = false; dtype == DType::kBool && item.get_bool().get(truth) == simdjson::SUCCESS)
      return store_integer(*tensor_, count_, truth ? 1 : 0);
    if (uint64_t number = 0; dtype == DType::kUInt64 && item.get_uint64().get(number) == simdjson::SUCCESS) {
      tensor_->mutable_values<uint64_t>()[count_] = number;
      return;
    }
    // Some programs write every number with a point.
    double number = 0;
    const bool is_number = item.get_double().get(number) == simdjson::SUCCESS;
    if (!is_number || number != std::floor(number) || std::abs(number) >= 0x1p53) refuse_element(item);
    store_integer(*tensor_, count_, static_cast<int64_t>(number));
  }

  Array& array_;
  const Shape& shape_;
  const int64_t size_;
  Tensor* const tensor_;
  Store<double> store_float_ = nullptr;
  Load<double> load_float_ = nullptr;
  int64_t count_ = 0;
};

template <class Number>
void append_number(std::string& text, Number number) {
  char digits[32];
  text.append(digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr);
}

// With the shortest digits that give the same number in its own type.
void append_float(std::string& text, double number, DType dtype) {
  if (std::isnan(number)) {
    text += R"("NaN")";
  } else if (std::isinf(number)) {
    text += number > 0 ? R"("Infinity")" : R"("-Infinity")";
  } else if (number == 0) {
    // A reader would take "-0" for an integer, and drop its sign.
    text += std::signbit(number) ? "-0.0" : "0.0";
  } else if (dtype == DType::kFloat64) {
    append_number(text, number);
  } else {
    append_number(text, static_cast<float>(number));
  }
}

void append_elements(std::string& text, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  with_wide_type(dtype, [&]<class Wide>(Wide) {
    const Load<Wide> load = loader<Wide>(dtype);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (i > 0) text += ',';
      const Wide element = load(tensor.data(), i);
      if constexpr (std::is_floating_point_v<Wide>) {
        append_float(text, element, dtype);
      } else if (dtype == DType::kBool) {
        text += element != 0 ? "true" : "false";
      } else {
        append_number(text, element);
      }
    }
  });
}

}  // namespace

JsonBody::JsonBody(std::string body, size_t length, bool has_tensors) : body_(std::move(body)) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const size_t size = body_.size();
  body_.resize(size + simdjson::SIMDJSON_PADDING);
  const std::string_view whole(body_.data(), size);
  std::string_view text = whole.substr(0, length);
  rest_ = whole.substr(text.size());
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (!is_utf8(text.substr(0, 1)) || text.substr(0, 2).find('\0') != std::string_view::npos)
    fail<InputError>("the body is not UTF-8; send JSON in that encoding");
  if (!text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size())).starts_with('{'))
    fail<InputError>("the body must be a JSON object");
  read_document(text, [&](ondemand::document& document) {
    json_ = TreeReader(has_tensors ? &lists_ : nullptr).read_object(document.get_object(), /*depth=*/1);
  });
}

Array JsonBody::read_array(const Json& data, std::string_view datatype, const Shape& shape,
                           Exchange& exchange) const {
  const std::string_view list = lists_.at(data.get<size_t>());
  Array array = make_array(datatype, shape, list.size(), exchange);
  read_document(list,
                [&](ondemand::document& document) { DataReader(array).read_all(document.get_array()); });
  return array;
}

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty() || value == 0;
}

size_t json_size(const Array& array) {
  constexpr size_t kBytesOfANumber = 16;
  const auto* tensor = std::get_if<Tensor>(&array);
  return tensor != nullptr ? tensor->size() * kBytesOfANumber : binary_size(array);
}

std::string json_string(std::string_view text) {
  // Most names need no escape, and the library takes long to start on one.
  const auto is_plain = [](char letter) {
    return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
  };
  return std::ranges::all_of(text, is_plain) ? join("\"", text, "\"") : to_text(text);
}

void append_json(std::string& text, const Array& array) {
  if (const auto* texts = std::get_if<Texts>(&array)) {
    if (!std::ranges::all_of(texts->items, is_utf8))
      fail<InputError>(
          "an output has bytes that are not UTF-8, which JSON cannot hold; ask for it as binary data");
    text += to_text(texts->items);
    return;
  }
  text += '[';
  append_elements(text, std::get<Tensor>(array));
  text += ']';
}

}  // namespace hr::serve
