#include <unordered_map>

#include "passes/passes.h"

namespace hr::ir {

// Readers are pointed at the first of equal nodes, which leaves the others dead.
Program merge_common_subexpressions(Program program) {
  std::vector<Digest> digests;
  std::unordered_map<Digest, Value, Digest::Hash> first_with(program.size());
  Values renamed;
  Hasher hasher;
  for (Node& node : program.nodes) {
    for (Value& input : node.inputs) input = renamed[input.id];
    digests.push_back(digest_of(node, digests, hasher));
    renamed.push_back(
        first_with.try_emplace(digests.back(), Value{static_cast<int32_t>(renamed.size())}).first->second);
  }
  for (Value& output : program.outputs) output = renamed[output.id];
  return program;
}

}  // namespace hr::ir
