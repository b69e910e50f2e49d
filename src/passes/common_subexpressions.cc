#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "passes/passes.h"

namespace hr::ir {

Program merge_common_subexpressions(Program program) {
  std::vector<Digest> digests;
  std::unordered_map<Digest, Value, Digest::Hash> first_with(program.size());
  Values renamed;
  Hasher hasher;
  for (int32_t id = 0; id < program.size(); ++id) {
    Node& node = program.nodes[id];
    for (Value& input : node.inputs) input = renamed[input.id];
    digests.push_back(digest_of(node, digests, hasher));
    const auto first = first_with.try_emplace(digests.back(), Value{id}).first;
    renamed.push_back(first->second);
  }
  for (Value& output : program.outputs) output = renamed[output.id];
  return program;
}

}  // namespace hr::ir
