// The field numbers of onnx.proto that Headrace reads or writes.
#pragma once

#include <cstdint>

namespace hr::onnx {

struct ModelField {
  enum : uint32_t {
    kIrVersion = 1,
    kProducerName = 2,
    kDomain = 4,
    kVersion = 5,
    kDescription = 6,
    kGraph = 7,
    kOpsetImport = 8,
    kMetadata = 14,
    kFunctions = 25
  };
};

struct FunctionField {
  enum : uint32_t {
    kName = 1,
    kInput = 4,
    kOutput = 5,
    kNode = 7,
    kOpsetImport = 9,
    kDomain = 10,
    kDefaults = 11,
    kOverload = 13
  };
};
struct OpsetField {
  enum : uint32_t { kDomain = 1, kVersion = 2 };
};
struct GraphField {
  enum : uint32_t {
    kNode = 1,
    kName = 2,
    kInitializer = 5,
    kDescription = 10,
    kInput = 11,
    kOutput = 12,
    kSparseInitializer = 15
  };
};
struct NodeField {
  enum : uint32_t {
    kInput = 1,
    kOutput = 2,
    kName = 3,
    kOpType = 4,
    kAttribute = 5,
    kDomain = 7,
    kOverload = 8
  };
};
struct AttributeField {
  enum : uint32_t {
    kName = 1,
    kFloat = 2,
    kInt = 3,
    kString = 4,
    kTensor = 5,
    kGraph = 6,
    kFloats = 7,
    kInts = 8,
    kStrings = 9,
    kTypeProto = 14,
    kType = 20,
    kReference = 21,
    kSparseTensor = 22
  };
};
/// The AttributeProto.AttributeType of a value is one less than the number of the field that holds it.
constexpr int32_t attribute_type_of(uint32_t field) { return static_cast<int32_t>(field) - 1; }
/// The exception to that rule.
inline constexpr int32_t kSparseAttributeType = 11;

struct TensorField {
  enum : uint32_t {
    kDims = 1,
    kDataType = 2,
    kFloatData = 4,
    kInt32Data = 5,
    kStringData = 6,
    kInt64Data = 7,
    kName = 8,
    kRawData = 9,
    kDoubleData = 10,
    kUInt64Data = 11,
    kExternalData = 13,
    kDataLocation = 14,
  };
};
/// TensorProto.DataLocation.EXTERNAL
inline constexpr int32_t kExternalLocation = 1;

struct SparseField {
  enum : uint32_t { kValues = 1, kIndices = 2, kDims = 3 };
};

struct EntryField {
  enum : uint32_t { kKey = 1, kValue = 2 };
};
struct ValueInfoField {
  enum : uint32_t { kName = 1, kType = 2 };
};
struct TypeField {
  enum : uint32_t { kTensorType = 1, kSequenceType = 4, kMapType = 5, kOptionalType = 9 };
  /// In both a sequence's and an optional's type.
  static constexpr uint32_t kInner = 1;
};
struct MapTypeField {
  enum : uint32_t { kKeyType = 1, kValueType = 2 };
};
struct TensorTypeField {
  enum : uint32_t { kElemType = 1, kShape = 2 };
};
struct ShapeField {
  enum : uint32_t { kDim = 1 };
};
struct DimField {
  enum : uint32_t { kValue = 1, kParam = 2 };
};

}  // namespace hr::onnx
