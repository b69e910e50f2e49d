// A DataFlow message, as the layer holds it. Each of the API's classes for a message converts to and from it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ge/ge_data_flow_api.h"
#include "headrace/tensor.h"

namespace hr::compat {

/// The size of a message's user data.
inline constexpr size_t kUserBytes = 64;

struct Envelope {
  enum Body : uint8_t { kEmpty, kTensor, kRaw, kList };

  ge::DataFlowInfo info;
  Body body = kEmpty;
  /// Raw bytes are one tensor of uint8.
  std::vector<Tensor> tensors = {};
  /// A MsgType.
  uint16_t type = 0;
  /// Its return code.
  int32_t code = 0;
  /// Python gave a NumPy array, and should get one back.
  bool is_array = false;
  /// Why a node failed on it. Later functions are not called for such a message, though they are for one
  /// whose code was only set.
  std::string failure = {};
  /// Either chooses among the next node's instances. The position is from 0 to 1, and comes from a balance
  /// config.
  std::optional<double> balance_position = {};
  uint32_t route_label = 0;

  bool has_failed() const { return !failure.empty(); }
};

using Envelopes = std::vector<Envelope>;

/// An empty message that says why `node` failed on the one that had `info`.
Envelope make_failure(const std::string& node, const ge::DataFlowInfo& info, int32_t code,
                      std::string_view cause);

}  // namespace hr::compat
