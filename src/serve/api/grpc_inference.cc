#include "serve/api/grpc_inference.h"

#include <protozero/pbf_writer.hpp>

#include <utility>

#include "base/dtype_traits.h"
#include "base/fail.h"
#include "base/shape.h"
#include "formats/proto_reader.h"
#include "serve/api/inference.h"

namespace hr::serve {
namespace {

// The numbers of fields. A response has the first four of a request's, and then its own.
enum InferField : uint32_t {
  kModelName = 1,
  kModelVersion = 2,
  kRequestId = 3,
  kRequestParameters = 4,
  kInputs = 5,
  kWantedOutputs = 6,
  kRawInputs = 7,
  kOutputs = 5,
  kRawOutputs = 6,
};
enum TensorField : uint32_t {
  kTensorName = 1,
  kDatatype = 2,
  kShape = 3,
  kTensorParameters = 4,
  kContents = 5
};
enum WantedOutputField : uint32_t { kOutputName = 1, kOutputParameters = 2 };
enum MapField : uint32_t { kKey = 1, kValue = 2 };
enum ParameterField : uint32_t {
  kBoolParameter = 1,
  kInt64Parameter,
  kStringParameter,
  kDoubleParameter,
  kUInt64Parameter
};
enum ContentsField : uint32_t {
  kBools = 1,
  kInts,
  kInt64s,
  kUInts,
  kUInt64s,
  kFloats,
  kDoubles,
  kByteStrings
};

// The protocol's strings are UTF-8, and a client could not read an answer that repeats any other.
std::string read_text(ProtoReader& reader) {
  if (std::string text = reader.string(); is_utf8(text)) return text;
  fail<InputError>("a string in the message is not UTF-8");
}

Json read_parameter_value(std::string_view message) {
  Json value;
  for (ProtoReader reader(message); reader.next();) {
    switch (reader.field()) {
      case kBoolParameter: value = reader.number() != 0; break;
      case kInt64Parameter: value = reader.number(); break;
      case kStringParameter: value = read_text(reader); break;
      case kDoubleParameter: value = reader.number<double>(); break;
      case kUInt64Parameter: value = static_cast<uint64_t>(reader.number()); break;
      default: break;
    }
  }
  return value;
}

std::pair<std::string, Json> read_parameter(std::string_view entry) {
  std::pair<std::string, Json> parameter;
  for (ProtoReader reader(entry); reader.next();) {
    if (reader.field() == kKey) parameter.first = read_text(reader);
    if (reader.field() == kValue) parameter.second = read_parameter_value(reader.bytes());
  }
  return parameter;
}

ContentsField contents_field_for(const Array& array) {
  const auto* tensor = std::get_if<Tensor>(&array);
  if (tensor == nullptr) return kByteStrings;
  switch (tensor->dtype()) {
    case DType::kBool: return kBools;
    case DType::kInt64: return kInt64s;
    case DType::kUInt64: return kUInt64s;
    case DType::kFloat32: return kFloats;
    case DType::kFloat64: return kDoubles;
    default: break;
  }
  if (is_float(tensor->dtype()))
    fail<InputError>(datatype_of(array), " can only be sent in raw_input_contents");
  return is_signed_integer(tensor->dtype()) ? kInts : kUInts;
}

void fill_from_contents(Array& array, std::string_view contents) {
  const ContentsField field = contents_field_for(array);
  const Shape& shape = shape_of(array);
  const int64_t size = product(shape);
  int64_t count = 0;
  const auto next_index = [&] {
    if (count == size) expect_elements(shape, count + 1);
    return count++;
  };
  Tensor* const tensor = std::get_if<Tensor>(&array);
  const auto keep = [&]<class T>(T value) { tensor->mutable_values<T>()[next_index()] = value; };
  for (ProtoReader reader(contents); reader.next();) {
    if (reader.field() != field)
      fail<InputError>("its contents are not in the field for ", datatype_of(array));
    switch (field) {
      case kFloats: reader.for_each_number<float>(keep); break;
      case kDoubles: reader.for_each_number<double>(keep); break;
      case kUInt64s:
        reader.for_each_number<int64_t>([&](int64_t bits) { keep(static_cast<uint64_t>(bits)); });
        break;
      case kByteStrings:
        next_index();
        std::get<Texts>(array).items.push_back(reader.string());
        break;
      default:
        reader.for_each_number<int64_t>([&](int64_t value) { store_integer(*tensor, next_index(), value); });
    }
  }
  expect_elements(shape, count);
}

NamedArray read_grpc_input(std::string_view message, std::optional<std::string_view> raw,
                           Exchange& exchange) {
  std::string name;
  std::string datatype;
  Shape shape;
  std::string_view contents;
  const auto add_axis = [&](int64_t size) {
    if (shape.size() == kMaxRank) fail<InputError>("a tensor has more than ", kMaxRank, " axes");
    shape.push_back(size);
  };
  for (ProtoReader reader(message); reader.next();) {
    switch (reader.field()) {
      case kTensorName: name = read_text(reader); break;
      case kDatatype: datatype = read_text(reader); break;
      case kShape: reader.for_each_number<int64_t>(add_axis); break;
      case kTensorParameters: check_tensor_parameter(read_parameter(reader.bytes()).first); break;
      case kContents: contents = reader.bytes(); break;
      default: break;
    }
  }
  try {
    if (raw && !contents.empty()) fail<InputError>("it has both contents and raw_input_contents");
    if (raw) return {name, array_from_binary(datatype, shape, *raw, exchange)};
    Array array = make_array(datatype, shape, contents.size(), exchange);
    fill_from_contents(array, contents);
    return {name, std::move(array)};
  } catch (const InputError&) {
    rethrow_at(join("input ", quote(name)));
  }
}

std::string read_wanted_output(std::string_view message) {
  std::string name;
  for (ProtoReader reader(message); reader.next();) {
    if (reader.field() == kOutputName) name = read_text(reader);
    if (reader.field() == kOutputParameters) check_tensor_parameter(read_parameter(reader.bytes()).first);
  }
  return name;
}

// A request, with its inputs still encoded.
struct GrpcRequest {
  explicit GrpcRequest(std::string_view message) {
    for (ProtoReader reader(message); reader.next();) {
      read_field(reader);
      check_tensor_count(std::max(inputs.size(), raw_inputs.size()) + inference.outputs.size());
    }
    if (!raw_inputs.empty() && raw_inputs.size() != inputs.size())
      fail<InputError>("the request has ", count_of(inputs.size(), "input"), ", but ", raw_inputs.size(),
                       " raw_input_contents");
  }

  void read_field(ProtoReader& reader) {
    switch (reader.field()) {
      case kModelName: model = read_text(reader); break;
      case kModelVersion: version = read_text(reader); break;
      case kRequestId: id = read_text(reader); break;
      case kInputs: inputs.push_back(reader.bytes()); break;
      case kWantedOutputs: inference.outputs.push_back(read_wanted_output(reader.bytes())); break;
      case kRawInputs: raw_inputs.push_back(reader.bytes()); break;
      case kRequestParameters: {
        const auto [name, value] = read_parameter(reader.bytes());
        read_request_parameter(name, value, inference);
        break;
      }
      default: break;
    }
  }

  std::string model, version, id;
  std::vector<std::string_view> inputs, raw_inputs;
  Inference inference;
};

Response write_grpc_answer(const Endpoint& endpoint, const std::string& id,
                           const std::vector<NamedArray>& outputs) {
  Response response;
  protozero::pbf_writer answer(response.body);
  answer.add_string(kModelName, endpoint.name);
  answer.add_string(kModelVersion, join(endpoint.version));
  answer.add_string(kRequestId, id);
  for (const NamedArray& output : outputs) {
    protozero::pbf_writer tensor(answer, kOutputs);
    const Shape& shape = shape_of(output.array);
    tensor.add_string(kTensorName, printable(output.name));
    tensor.add_string(kDatatype, std::string(datatype_of(output.array)));
    tensor.add_packed_int64(kShape, shape.begin(), shape.end());
  }
  for (const NamedArray& output : outputs) {
    std::string bytes;
    append_binary(bytes, output.array);
    answer.add_bytes(kRawOutputs, bytes);
  }
  return response;
}

}  // namespace

void infer_over_grpc(const Catalogue& catalogue, const ExchangePointer& exchange) {
  const std::string message = exchange->take_body();
  GrpcRequest request(message);
  Endpoint& endpoint = catalogue.at(request.model, request.version);
  exchange->join_queue(endpoint.ledger, endpoint.name);
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const auto raw = request.raw_inputs.empty() ? std::nullopt : std::optional(request.raw_inputs[i]);
    request.inference.inputs.push_back(read_grpc_input(request.inputs[i], raw, *exchange));
  }
  run_inference(endpoint, exchange, std::move(request.inference),
                [&endpoint, id = request.id](const std::vector<NamedArray>& outputs) {
                  return write_grpc_answer(endpoint, id, outputs);
                });
}

}  // namespace hr::serve
