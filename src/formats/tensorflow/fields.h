// The numbers of the fields in TensorFlow's messages.
#pragma once

#include <cstdint>

namespace hr::tensorflow {

/// In a signature, an argument, and an attribute that names a function.
inline constexpr uint32_t kNameField = 1;

struct GraphField {
  enum : uint8_t { kNode = 1, kLibrary = 2, kVersions = 4 };
};
struct VersionsField {
  enum : uint8_t { kProducer = 1 };
};
struct LibraryField {
  enum : uint8_t { kFunction = 1 };
};
struct FunctionField {
  enum : uint8_t { kSignature = 1, kNode = 3, kReturn = 4 };
};
struct SignatureField {
  enum : uint8_t { kInput = 2, kOutput = 3 };
};
struct NodeField {
  enum : uint8_t { kName = 1, kOp = 2, kInput = 3, kAttribute = 5 };
};
struct MapField {
  enum : uint8_t { kKey = 1, kValue = 2 };
};
/// A list has the same fields.
struct ValueField {
  enum : uint8_t {
    kList = 1,
    kString = 2,
    kInt = 3,
    kFloat = 4,
    kBool = 5,
    kType = 6,
    kShape = 7,
    kTensor = 8,
    kFunction = 10
  };
};
struct ShapeField {
  enum : uint8_t { kDim = 2, kUnknownRank = 3 };
};
struct DimField {
  enum : uint8_t { kSize = 1 };
};
struct TensorField {
  enum : uint8_t {
    kType = 1,
    kShape = 2,
    kContent = 4,
    kFloats = 5,
    kDoubles = 6,
    kInts = 7,
    kStrings = 8,
    kInt64s = 10,
    kBools = 11,
    kHalves = 13,
    kUInt32s = 16,
    kUInt64s = 17
  };
};

}  // namespace hr::tensorflow
