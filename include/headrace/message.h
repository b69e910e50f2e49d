#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "headrace/export.h"
#include "headrace/tensor.h"

namespace hr {

/// What a Message holds. Derive from it only to carry another language's values.
class HR_API Payload {
 public:
  virtual ~Payload() = default;
  /// The value as a `type`, or null if it cannot be one.
  virtual const void* find(const std::type_info& type) const = 0;
  virtual std::string type_name() const = 0;

 protected:
  static std::string readable(const std::type_info& type);
  friend class Message;
};

/// An immutable value that travels through a flow: a tensor, a string or any other object. Copies share it.
class HR_API Message {
 public:
  /// Nothing. Returned from a function, it emits nothing; in a Result, it marks a skipped output.
  Message() = default;
  /// Copies the elements if the caller could still change them. Give `tensor.read_only()` to share them.
  Message(const Tensor& tensor);
  /// Takes the memory over, if no other tensor has it.
  Message(Tensor&& tensor);
  Message(std::string text);
  Message(const char* text) : Message(std::string(text)) {}
  explicit Message(std::shared_ptr<const Payload> payload) : payload_(std::move(payload)) {}

  static Message of(Message&& message) { return std::move(message); }
  template <class T>
  static Message of(T value) {
    if constexpr (std::is_convertible_v<T, Message>) {
      return value;
    } else {
      return Message(std::make_shared<const Boxed<T>>(std::move(value)));
    }
  }

  bool empty() const { return payload_ == nullptr; }
  const Payload* payload() const { return payload_.get(); }

  /// Null unless it holds a `T`.
  template <class T>
  const T* find() const {
    return payload_ ? static_cast<const T*>(payload_->find(typeid(T))) : nullptr;
  }
  /// Throws InputError unless it holds a `T`. A gathered message holds a `std::vector<Message>`.
  template <class T>
  const T& as() const {
    const T* found = find<T>();
    if (found == nullptr) fail_to_be(typeid(T));
    return *found;
  }
  const Tensor& tensor() const { return as<Tensor>(); }

 private:
  template <class T>
  class Boxed final : public Payload {
   public:
    explicit Boxed(T value) : value_(std::move(value)) {}
    const void* find(const std::type_info& type) const override {
      return type == typeid(T) ? &value_ : nullptr;
    }
    std::string type_name() const override { return readable(typeid(T)); }

   private:
    T value_;
  };

  [[noreturn]] void fail_to_be(const std::type_info& type) const;

  std::shared_ptr<const Payload> payload_;
};

using Messages = std::vector<Message>;

/// What travels beside the values. A node's outputs inherit it from its first input.
struct Header {
  /// In any one unit. TimeBatch reads them, and takes a missing end to be the start.
  std::optional<int64_t> start_time;
  std::optional<int64_t> end_time;
  /// Either mark closes the window that the message joins.
  bool end_of_segment = false;
  bool end_of_stream = false;
  /// How many of a window's last members are zeros that `CountBatch::pad` added.
  int64_t padding = 0;
  Message user_data;
};

}  // namespace hr
