#include "compat/stages/envelope.h"

#include <cstring>

#include "compat/common/status.h"

namespace hr::compat {
namespace {

void check_user_data_range(const void* data, size_t size, size_t offset) {
  check_not_null(data, "the data");
  if (size == 0 || size > kUserBytes || offset > kUserBytes - size)
    fail<InputError>(size, " bytes at offset ", offset, " are not within the ", kUserBytes, " of user data");
}

}  // namespace

Envelope make_failure(const std::string& node, const ge::DataFlowInfo& info, int32_t code,
                      std::string_view cause) {
  return {.info = info,
          .code = code,
          .failure = join("node ", quote(node), " failed on message ", info.GetTransactionId(), ": ", cause)};
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Status DataFlowInfo::SetUserData(const void* data, size_t size, size_t offset) {
  return catch_errors("SetUserData", [&] {
    check_user_data_range(data, size, offset);
    std::memcpy(&user_data_[offset], data, size);
  });
}

Status DataFlowInfo::GetUserData(void* data, size_t size, size_t offset) const {
  return catch_errors("GetUserData", [&] {
    check_user_data_range(data, size, offset);
    std::memcpy(data, &user_data_[offset], size);
  });
}

}  // namespace ge
