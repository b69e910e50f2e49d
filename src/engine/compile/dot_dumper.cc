#include "engine/compile/dot_dumper.h"

#include "base/fail.h"
#include "base/file.h"

namespace hr {

DotDumper::DotDumper(const ModelContext& context, const ModelOptions& options)
    : context_(context), level_(options.dump_level), folder_(options.dump_dir) {
  if (level_ < 0 || level_ > 2) fail<InputError>("dump_level is ", level_, ", but must be 0, 1 or 2");
  if (level_ == 0 && !folder_.empty()) fail<InputError>("dump_dir needs a dump_level of 1 or 2");
}

ir::DotStyle DotDumper::style_of(const ir::Node& node) const {
  ir::DotStyle style;
  style.lines.push_back(node.origin < 0 ? "" : context_.source().nodes()[node.origin].def->name);
  return style;
}

ir::DotStyle DotDumper::style_in(const Plan& plan, ir::Value value) const {
  const ir::Node& node = plan.program[value];
  ir::DotStyle style = style_of(node);
  const ir::Op producer = plan.program[owner_of(plan.program, value)].op;
  if (producer == ir::Op::kInput || producer == ir::Op::kConstant) return style;

  const bool on_device = plan.places[value.id].kind == Place::kDeviceArena;
  const std::string_view device = on_device ? context_.backend().device()->name() : "cpu";
  if (node.op == ir::Op::kTransfer) {
    style.lines.push_back(join("to ", device));
    style.colour = "khaki";
  } else {
    style.lines.emplace_back(device);
    style.colour = on_device ? "palegreen" : "lightblue";
  }
  return style;
}

void DotDumper::write(std::string_view tag, int32_t block, std::string_view dot) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  AtomicFile file(folder_ / join(tag, "-", block, ".dot"));
  file.write(dot);
  file.commit();
}

void DotDumper::dump(std::string_view tag, const ir::Program& program, int32_t block) const {
  if (!is_on()) return;
  const auto style = [&](ir::Value value) { return style_of(program[value]); };
  write(tag, block, to_dot(program, shows_constants(), style));
}

void DotDumper::dump(std::string_view tag, const Plan& plan, int32_t block) const {
  if (!is_on()) return;
  const auto style = [&](ir::Value value) { return style_in(plan, value); };
  write(tag, block, to_dot(plan.program, shows_constants(), style));
}

}  // namespace hr
