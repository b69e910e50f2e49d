#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "headrace/export.h"
#include "headrace/graph.h"
#include "headrace/interrupt.h"
#include "headrace/message.h"

namespace hr {

/// One call of a pipeline function. It is valid until the function returns.
class HR_API FlowCall {
 public:
  virtual int64_t id() const = 0;
  /// One per input. Read-only: other nodes may be reading them too.
  virtual std::span<const Message> inputs() const = 0;
  virtual size_t output_count() const = 0;
  virtual const Header& header() const = 0;
  /// For what is emitted from now on.
  virtual void set_header(Header header) = 0;
  /// Sends one message per output, and moves from them; an empty one skips its output. A generator may
  /// emit any number of times, and waits here while the queue is full. Any other function may emit once.
  virtual void emit_all(std::span<Message> outputs) = 0;

  const Message& input(size_t index) const;
  template <class... Outputs>
  void emit(Outputs... outputs) {
    Message messages[] = {Message::of(std::move(outputs))...};
    emit_all(messages);
  }

 protected:
  ~FlowCall() = default;
};

/// A user's function as a process point. It may block, and what it throws fails only its own message.
class HR_API FunctionPp {
 public:
  /// The general form, which the constructors below fill in.
  struct Definition {
    /// `object` is null unless there is a `make_object`.
    std::function<void(void* object, FlowCall& call)> call;
    /// Called once per replica, on the thread that will make all its calls and destroy it.
    std::shared_ptr<const std::function<std::shared_ptr<void>()>> make_object;
    /// Nodes whose definitions share `make_object` then share one object, and their calls never overlap.
    bool shares_object = false;
    /// Whether it emits parts.
    bool generates = false;
    /// The node's default name.
    std::string name = "function";
    size_t least_inputs = 1;
    size_t most_inputs = SIZE_MAX;
    /// Surrounds each run of calls. An interpreter uses it to take its lock once for many.
    InterruptScope::Wrapper around_calls;
    /// What another process can make it from. Without one, it runs only in this process.
    Message origin;
  };

  explicit FunctionPp(Definition definition);

  // clang-format off
  /// `function` takes a `FlowCall&`, or else one to four `const Message&` and returns its one output.
  /// The replicas of a node share it.
  template <class Function>
    requires(!std::is_same_v<Function, Definition> && !std::is_same_v<Function, FunctionPp>)
  explicit FunctionPp(Function function) : FunctionPp(define_shared(std::move(function))) {}
  // clang-format on

  /// A function of a `FlowCall&` that emits many parts for each input.
  static FunctionPp generator(std::function<void(FlowCall&)> function);

  /// A callable class that is built from `args` once per replica, and destroyed when the flow ends.
  template <class Class, class... Args>
  static FunctionPp of_class(Args... args) {
    Definition definition =
        define<Class>([](void* object) -> Class& { return *static_cast<Class*>(object); });
    definition.make_object = maker<Class>(std::move(args)...);
    return FunctionPp(std::move(definition));
  }

  /// The function that a shared library defines with HR_FLOW_FUNCTION(name, ...). This runs its code.
  static FunctionPp load(const std::filesystem::path& library, const std::string& name,
                         const Attributes& parameters = {});

  const Definition& definition() const { return *definition_; }

 private:
  template <class>
  friend class Shared;

  template <size_t>
  using Input = const Message&;

  template <class Function, size_t... kIndex, class Get>
  static Definition define_with(Get get, std::index_sequence<kIndex...>) {
    constexpr size_t kCount = sizeof...(kIndex);
    if constexpr (std::is_invocable_v<Function&, Input<kIndex>...>) {
      const auto call = [get](void* object, FlowCall& current) {
        const std::span<const Message> inputs = current.inputs();
        Message output = Message::of(get(object)(inputs[kIndex]...));
        current.emit_all({&output, 1});
      };
      return {.call = call, .least_inputs = kCount, .most_inputs = kCount};
    } else {
      static_assert(kCount < 4, "a pipeline function takes a FlowCall&, or one to four const Message&");
      return define_with<Function>(get, std::make_index_sequence<kCount + 1>());
    }
  }

  /// `get` gives the function to call, from a replica's object.
  template <class Function, class Get>
  static Definition define(Get get) {
    if constexpr (std::is_invocable_v<Function&, FlowCall&>) {
      return {.call = [get](void* object, FlowCall& current) { get(object)(current); }};
    } else {
      return define_with<Function>(get, std::make_index_sequence<1>());
    }
  }

  template <class Function>
  static Definition define_shared(Function function) {
    const auto shared = std::make_shared<Function>(std::move(function));
    return define<Function>([shared](void* /*object*/) -> Function& { return *shared; });
  }

  template <class Class, class... Args>
  static auto maker(Args... args) {
    return std::make_shared<const std::function<std::shared_ptr<void>()>>(
        [args...] { return std::make_shared<Class>(args...); });
  }

  std::shared_ptr<const Definition> definition_;
};

/// One object that serves several nodes, each through a method. It has one thread, so calls never overlap.
template <class Class>
class Shared {
 public:
  template <class... Args>
  explicit Shared(std::in_place_t, Args... args) : make_(FunctionPp::maker<Class>(std::move(args)...)) {}
  Shared() : Shared(std::in_place) {}

  FunctionPp method(void (Class::*member)(FlowCall&)) const {
    const auto call = [member](void* object, FlowCall& current) {
      (static_cast<Class*>(object)->*member)(current);
    };
    return FunctionPp(FunctionPp::Definition{.call = call, .make_object = make_, .shares_object = true});
  }

 private:
  std::shared_ptr<const std::function<std::shared_ptr<void>()>> make_;
};

/// Changes whenever a library built against older headers can no longer be loaded.
inline constexpr int kFunctionAbi = 2;

}  // namespace hr

/// Defines, in a shared library, a function that `FunctionPp::load` finds by name:
///   HR_FLOW_FUNCTION(scale, parameters) { return hr::FunctionPp(...); }
#define HR_FLOW_FUNCTION(name, parameters)                                        \
  static hr::FunctionPp hr_make_##name(const hr::Attributes&);                    \
  extern "C" HR_API int hr_function_##name(int abi, const hr::Attributes* given,  \
                                           std::optional<hr::FunctionPp>* made) { \
    if (abi == hr::kFunctionAbi) made->emplace(hr_make_##name(*given));           \
    return hr::kFunctionAbi;                                                      \
  }                                                                               \
  static hr::FunctionPp hr_make_##name([[maybe_unused]] const hr::Attributes& parameters)
