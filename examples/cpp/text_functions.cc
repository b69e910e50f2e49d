// Functions in a shared library, for FunctionPp.load or a pipeline file.
#include <headrace/headrace.h>

#include <sstream>
#include <string>

// Emits each word of a text that has at least `shortest` letters.
HR_FLOW_FUNCTION(words, parameters) {
  const int64_t shortest = parameters.contains("shortest") ? std::get<int64_t>(parameters.at("shortest")) : 1;
  if (parameters.size() > parameters.count("shortest"))
    throw hr::InputError("its only parameter is \"shortest\"");
  return hr::FunctionPp::generator([shortest](hr::FlowCall& call) {
    std::istringstream text(call.input(0).as<std::string>());
    for (std::string word; text >> word;) {
      if (std::ssize(word) >= shortest) call.emit(word);
    }
  });
}
