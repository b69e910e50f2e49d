#include "headrace/function.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/file.h"
#include "flow/workers/workers.h"

namespace hr {

const Message& FlowCall::input(size_t index) const {
  if (index >= inputs().size())
    fail<InputError>("the function read input ", index, ", but its node has ",
                     count_of(inputs().size(), "input"));
  return inputs()[index];
}

FunctionPp::FunctionPp(Definition definition)
    : definition_(std::make_shared<const Definition>(std::move(definition))) {
  if (!definition_->call) fail<InputError>("a FunctionPp needs a function");
}

FunctionPp FunctionPp::generator(std::function<void(FlowCall&)> function) {
  return FunctionPp(
      Definition{.call = [function = std::move(function)](void*, FlowCall& call) { function(call); },
                 .generates = true,
                 .name = "generator"});
}

FunctionPp FunctionPp::load(const std::filesystem::path& library, const std::string& name,
                            const Attributes& parameters) {
  if (access(library.c_str(), R_OK) != 0) fail_on_file("open", library);
  // Never closed: messages and errors made by its code may outlive every flow.
  void* handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    fail<ModelError>("cannot load the library ", quote(library.native()), ": ", printable(dlerror()));
  using Entry = int (*)(int, const Attributes*, std::optional<FunctionPp>*);
  const auto entry = reinterpret_cast<Entry>(dlsym(handle, join("hr_function_", name).c_str()));
  const std::string place = join("function ", quote(name), " of ", quote(library.native()));
  if (entry == nullptr) fail<ModelError>("there is no ", place, "; define it with HR_FLOW_FUNCTION");
  std::optional<FunctionPp> made;
  try {
    entry(kFunctionAbi, &parameters, &made);
  } catch (const std::exception& error) {
    fail<ModelError>(place, " refused its parameters: ", error.what());
  }
  if (!made) fail<ModelError>(place, " was built for another version of Headrace; build it again");
  Definition definition = made->definition();
  definition.name = name;
  definition.origin =
      Message::of(flow::LibraryFunction{std::filesystem::absolute(library), name, parameters});
  return FunctionPp(std::move(definition));
}

}  // namespace hr
