#include "headrace/message.h"

#include <cxxabi.h>

#include <cstdlib>
#include <utility>

#include "base/fail.h"
#include "base/tensor_access.h"

namespace hr {

std::string Payload::readable(const std::type_info& type) {
  if (type == typeid(Tensor)) return "a tensor";
  if (type == typeid(std::string)) return "a string";
  if (type == typeid(Map)) return "a map";
  if (type == typeid(Messages)) return "a list";
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return join("a C++ ", name ? name.get() : type.name());
}

// The tensor itself if nobody else can change it, and otherwise a copy.
static Tensor immutable(const Tensor& tensor, bool is_given_up) {
  const bool is_safe =
      !TensorAccess::may_change(tensor) || (is_given_up && TensorAccess::is_sole_owner(tensor));
  return is_safe ? tensor.read_only() : tensor.clone().read_only();
}

Message::Message(const Tensor& tensor)
    : payload_(std::make_shared<const Boxed<Tensor>>(immutable(tensor, /*is_given_up=*/false))) {}

Message::Message(Tensor&& tensor) {
  const Tensor taken = std::exchange(tensor, {});
  payload_ = std::make_shared<const Boxed<Tensor>>(immutable(taken, /*is_given_up=*/true));
}

Message::Message(std::string text) : payload_(std::make_shared<const Boxed<std::string>>(std::move(text))) {}

void Message::fail_to_be(const std::type_info& type) const {
  fail<InputError>("expected ", Payload::readable(type), ", but the message holds ",
                   payload_ ? payload_->type_name() : "nothing");
}

}  // namespace hr
