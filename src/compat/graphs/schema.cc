#include "compat/graphs/schema.h"

#include <utility>

#include "graph/ops.h"

namespace hr::compat {
namespace {

using SchemaMap = std::map<std::string, OperatorSchema>;

// The macros below expand to hundreds of calls. Keeping these out of line keeps that quick to compile.
class SchemaList {
 public:
  [[gnu::noinline]] void begin(const char* type) { current_ = &schemas[type]; }
  [[gnu::noinline]] void add_input(const char* name, OperatorSchema::Input::Kind kind) {
    current_->inputs.push_back({name, kind});
  }
  [[gnu::noinline]] void set_output(const char* name) { current_->output = name; }

  template <class T>
  [[gnu::noinline]] void add_attribute(const char* name, const T& default_value, bool is_required) {
    current_->attributes.emplace(
        name, OperatorSchema::Attribute{AttrStorage<T>::store(default_value), is_required});
  }

  SchemaMap schemas;

 private:
  OperatorSchema* current_ = nullptr;
};

SchemaMap make_schemas() {
  using ge::op::Ints;
  SchemaList list;
#define HR_OP(Type, ...) \
  list.begin(#Type);     \
  __VA_ARGS__
#define HR_INPUT(port) list.add_input(#port, OperatorSchema::Input::kRequired);
#define HR_OPTIONAL(port) list.add_input(#port, OperatorSchema::Input::kOptional);
#define HR_DYNAMIC(port) list.add_input(#port, OperatorSchema::Input::kDynamic);
#define HR_OUTPUT(port) list.set_output(#port);
#define HR_ATTR(name, Type, ...) list.add_attribute(#name, Type{__VA_ARGS__}, /*is_required=*/false);
#define HR_REQUIRED(name, Type) list.add_attribute(#name, Type(), /*is_required=*/true);
#include "graph/ops.inc"
  return std::move(list.schemas);
}

}  // namespace

const OperatorSchema* schema_of(const std::string& type) {
  static const auto& schemas = *new SchemaMap(make_schemas());  // Outlives a program's static graphs.
  const auto found = schemas.find(type);
  return found == schemas.end() ? nullptr : &found->second;
}

}  // namespace hr::compat
