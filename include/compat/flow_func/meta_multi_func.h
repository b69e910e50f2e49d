// A class with several functions, and the list in which a library names its functions.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "flow_func_log.h"
#include "meta_context.h"

namespace FlowFunc {

/// A node's functions share one object, and may run at the same time. One that returns a code other than 0,
/// or throws, fails its own message.
class MetaMultiFunc {
 public:
  virtual ~MetaMultiFunc() = default;
  virtual int32_t Init(const std::shared_ptr<MetaParams>&) { return FLOW_FUNC_SUCCESS; }
  /// Never called, since nothing is redeployed.
  virtual int32_t ResetFlowFuncState(const std::shared_ptr<MetaParams>&) { return FLOW_FUNC_ERR_NOT_SUPPORT; }
};

/// One function of a library.
struct Registration {
  template <class Input>
  using Method = std::function<int32_t(MetaMultiFunc&, const std::shared_ptr<MetaRunContext>&,
                                       const std::vector<std::shared_ptr<Input>>&)>;

  AscendString name;
  /// Functions with the same owner share an object.
  const void* owner;
  std::function<std::shared_ptr<MetaMultiFunc>()> make;
  /// One of these two is set.
  Method<FlowMsg> on_messages;
  Method<FlowMsgQueue> on_queues;
};

/// Hidden, so that each library has its own.
__attribute__((visibility("hidden"))) inline std::vector<Registration>& Registrations() {
  static std::vector<Registration> list;
  return list;
}

/// What Headrace looks for in a library. The number changes with the classes of this folder.
extern "C" __attribute__((visibility("default"))) inline const void* hr_flow_functions_1() {
  return &Registrations();
}

template <class Class>
class __attribute__((visibility("hidden"))) FlowFuncRegistrar {
  template <class Base, class Input>
  using Member = int32_t (Base::*)(const std::shared_ptr<MetaRunContext>&,
                                   const std::vector<std::shared_ptr<Input>>&);

 public:
  template <class Base>
  FlowFuncRegistrar& RegProcFunc(const char* name, Member<Base, FlowMsg> member) {
    add(name).on_messages = bind(member);
    return *this;
  }
  template <class Base>
  FlowFuncRegistrar& RegProcFunc(const char* name, Member<Base, FlowMsgQueue> member) {
    add(name).on_queues = bind(member);
    return *this;
  }

 private:
  static Registration& add(const char* name) {
    // The variable's address stands for the class. Its value makes the library define hr_flow_functions_1.
    static decltype(&hr_flow_functions_1) owner = &hr_flow_functions_1;
    Registrations().push_back(
        {name, &owner, [] { return std::shared_ptr<MetaMultiFunc>(new Class()); }, {}, {}});
    return Registrations().back();
  }
  template <class Base, class Input>
  static Registration::Method<Input> bind(Member<Base, Input> member) {
    return [member](MetaMultiFunc& object, const std::shared_ptr<MetaRunContext>& context,
                    const std::vector<std::shared_ptr<Input>>& inputs) {
      return (static_cast<Class&>(object).*member)(context, inputs);
    };
  }
};

}  // namespace FlowFunc

#define HR_JOINED(a, b) a##b
#define HR_NUMBERED(a, b) HR_JOINED(a, b)
/// FLOW_FUNC_REGISTRAR(Class).RegProcFunc("a", &Class::A).RegProcFunc("b", &Class::B);
#define FLOW_FUNC_REGISTRAR(...)                                                \
  __attribute__((unused)) static auto HR_NUMBERED(hr_registrar_, __COUNTER__) = \
      ::FlowFunc::FlowFuncRegistrar<__VA_ARGS__>()
