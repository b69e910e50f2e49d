#include "plan/transfers.h"

#include <utility>
#include <vector>

namespace hr {
namespace {

using ir::Op;
using ir::Value;

class TransferInserter {
 public:
  TransferInserter(const ir::Program& program, const NodeFilter& runs_on_device)
      : old_(program), copies_(program.size()) {
    for (const ir::Node& node : old_.nodes)
      on_device_.push_back(is_computed(node) && runs_on_device(old_, node));
  }

  ir::Program run() && {
    // Inputs come first and outputs last, so that nothing breaks up the device's steps between them.
    for_each_step([&](const ir::Node& node, int32_t id) {
      for (Value input : node.inputs) {
        while (ir::is_view(old_[input].op)) input = old_[input].inputs[0];
        if (old_[input].op == Op::kInput) on_side(input, on_device_[id]);
      }
    });
    for_each_step([&](ir::Node node, int32_t id) {
      for (Value& input : node.inputs) input = on_side(input, on_device_[id]);
      copies_[id].original = append(std::move(node));
      copies_[id].on(on_device_[id]) = copies_[id].original;
    });
    for (const Value output : old_.outputs)
      new_.outputs.push_back(transfer(original(output), /*to_device=*/false));
    return std::move(new_);
  }

 private:
  /// What stands for one old value in the new program.
  struct Copies {
    Value original;
    Value on_host;
    Value on_device;

    Value& on(bool device) { return device ? on_device : on_host; }
  };

  static bool is_computed(const ir::Node& node) {
    return node.op != Op::kInput && node.op != Op::kConstant && !ir::is_view(node.op);
  }

  template <class Visit>
  void for_each_step(const Visit& visit) {
    for (int32_t id = 0; id < old_.size(); ++id) {
      if (is_computed(old_.nodes[id])) visit(old_.nodes[id], id);
    }
  }

  Value append(ir::Node node) {
    new_.nodes.push_back(std::move(node));
    return {new_.size() - 1};
  }

  Value transfer(Value from, bool to_device) {
    return append({Op::kTransfer, {from}, ir::Transfer{to_device}, new_[from].type, new_[from].origin});
  }

  Value with_operand(ir::Node view, Value operand) {
    view.inputs = {operand};
    return append(std::move(view));
  }

  Value original(Value value) {
    const ir::Node& node = old_[value];
    Value& made = copies_[value.id].original;
    if (!made) made = ir::is_view(node.op) ? with_operand(node, original(node.inputs[0])) : append(node);
    return made;
  }

  Value on_side(Value value, bool device) {
    const ir::Node& node = old_[value];
    Value& made = copies_[value.id].on(device);
    if (made) return made;
    const ir::Side side = device ? ir::Side::kDevice : ir::Side::kHost;
    if (ir::is_view(node.op)) {
      made = with_operand(node, on_side(node.inputs[0], device));
    } else if (node.op == Op::kConstant || (node.op == Op::kInput && node.side == side)) {
      made = original(value);
    } else {
      made = transfer(original(value), device);
    }
    return made;
  }

  const ir::Program& old_;
  std::vector<bool> on_device_;
  std::vector<Copies> copies_;
  ir::Program new_;
};

}  // namespace

ir::Program insert_transfers(const ir::Program& program, const NodeFilter& runs_on_device) {
  return TransferInserter(program, runs_on_device).run();
}

}  // namespace hr
