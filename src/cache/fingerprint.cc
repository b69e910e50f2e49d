#include "cache/fingerprint.h"

#include <link.h>

#include <algorithm>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/file.h"
#include "base/shape.h"

namespace hr::cache {
namespace {

// Names of nodes and the declared shapes of outputs are left out, since no plan depends on them.
class GraphHasher {
 public:
  Hasher hasher;
  std::vector<const WeightDef*> weights;

  void add(const GraphDef& graph) {
    add(graph.opsets, graph.inputs, graph.outputs, graph.untyped, graph.weights, graph.variables,
        graph.nodes);
  }

 private:
  template <class First, class Second, class... Rest>
  void add(const First& first, const Second& second, const Rest&... rest) {
    add(first);
    add(second, rest...);
  }
  template <class T>
  void add(const T& value) {
    if constexpr (requires { hasher.add(value); }) {
      hasher.add(value);
    } else if constexpr (requires { value.second; }) {
      add(value.first, value.second);
    } else {
      add(value.size());
      for (const auto& item : value) add(item);
    }
  }
  void add(const std::shared_ptr<const GraphDef>& graph) { add(*graph); }
  void add(const TensorSpec& spec) {
    add(spec.name, spec.dtype, spec.is_sequence, spec.is_optional, spec.key_dtype.has_value());
  }
  void add(const VariableDef& variable) {
    add(variable.name, variable.initial.dtype(), variable.initial.shape(), variable.next);
  }
  void add(const NodeDef& node) {
    add(node.op, node.domain, node.inputs, node.outputs, node.attributes, node.subgraphs);
  }
  void add(const WeightDef& weight) {
    add(weight.name, weight.dtype(), weight.shape());
    if (weight.dtype() == DType::kString) return add(weight.tensor);
    weights.push_back(&weight);
  }
  void add(const Tensor& tensor) {
    add(tensor.dtype(), tensor.shape());
    if (tensor.dtype() == DType::kString) return add(tensor.values<std::string>());
    hasher.add_bytes(tensor.data(), tensor.byte_size());
  }
  void add(const Attribute& attribute) {
    add(attribute.index());
    std::visit([this](const auto& value) { this->add(value); }, attribute);
  }
};

// Sets `id` if this segment of notes holds the build id.
void read_notes(const char* notes, size_t size, std::string& id) {
  for (const char* at = notes; at + sizeof(ElfW(Nhdr)) <= notes + size;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(at);
    const char* contents = at + sizeof(*note) + round_up(note->n_namesz, 4);
    if (note->n_type == NT_GNU_BUILD_ID) id = to_hex(digest_of({contents, note->n_descsz}));
    at = contents + round_up(note->n_descsz, 4);
  }
}

// Called for each loaded library, until it gives 1. `id` is a std::string.
int read_build_id_if_own(dl_phdr_info* library, size_t, void* id) {
  const std::span<const ElfW(Phdr)> segments(library->dlpi_phdr, library->dlpi_phnum);
  const uintptr_t own_code = reinterpret_cast<uintptr_t>(&read_notes) - library->dlpi_addr;
  const auto holds_own_code = [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && own_code - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_own_code)) return 0;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE || segment.p_align > 4) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr);
    read_notes(notes, segment.p_memsz, *static_cast<std::string*>(id));
  }
  return 1;
}

}  // namespace

Fingerprint fingerprint_of(const GraphDef& graph, int threads) {
  GraphHasher graph_hasher;
  graph_hasher.add(graph);
  Fingerprint fingerprint = {graph_hasher.hasher.finish()};
  std::vector<std::string_view> blocks;
  for (const WeightDef* weight : graph_hasher.weights) {
    blocks.push_back(bytes_in(weight->tensor));
    if (weight->file) fingerprint.files.insert(weight->file);
  }
  for (const auto& file : fingerprint.files) file->check_unchanged();
  const std::vector<Digest> digests = digests_of(blocks, threads);
  for (const auto& file : fingerprint.files) file->release_pages(file->bytes().data(), file->bytes().size());

  Hasher all;
  Hasher one;
  for (size_t i = 0; i < digests.size(); ++i) {
    const Tensor& tensor = graph_hasher.weights[i]->tensor;
    all.add(digests[i]);
    one.add(digests[i]);
    one.add(tensor.dtype());
    one.add(tensor.shape());
    fingerprint.keys[{tensor.data(), tensor.dtype(), tensor.shape()}] = one.finish();
  }
  fingerprint.weights = all.finish();
  return fingerprint;
}

std::string build_id() {
  std::string id;
  dl_iterate_phdr(read_build_id_if_own, &id);
  return id;
}

}  // namespace hr::cache
