// Model files and the cache, through to a run.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "base/element.h"
#include "base/fail.h"
#include "base/hash.h"
#include "cache/entry_file.h"
#include "cache/folder.h"
#include "cache/upkeep.h"
#include "formats/json.h"
#include "formats/model_file.h"
#include "fuzz/targets.h"

namespace hr::fuzz {
namespace {

Tensor random_input(const TensorSpec& spec, std::mt19937& random) {
  Shape shape;
  const int64_t open = random() % 8 == 0 ? 0 : 1 + random() % 4;
  for (const Dim& dim : spec.shape.value_or(std::vector<Dim>(random() % 5)))
    shape.push_back(dim.size.value_or(open));
  Tensor tensor = Tensor::empty(spec.dtype, shape);
  if (spec.dtype == DType::kString) {
    constexpr const char* kTexts[] = {"",    "a", "b", "the Cat sat, a dog", " 1.5", "\xC3\x89t\xC3\xA9",
                                      "\xFF"};
    for (std::string& text : tensor.mutable_values<std::string>())
      text = kTexts[random() % std::size(kTexts)];
    return tensor;
  }
  constexpr double kValues[] = {0, 1, 2, 1, -1, 3, 0.25, -7, 1e12, INFINITY, NAN};
  const size_t choices = random() % 4 == 0 ? std::size(kValues) : 2 + random() % 3;
  const Store<double> write = storer<double>(spec.dtype);
  std::memset(tensor.mutable_data(), 0, tensor.byte_size());
  for (int64_t i = 0; i < std::min<int64_t>(tensor.size(), 1024); ++i)
    write(tensor.mutable_data(), i, kValues[random() % choices]);
  return tensor;
}

Datum random_datum(const TensorSpec& spec, std::mt19937& random) {
  if (spec.key_dtype) {
    const std::vector<Dim> count = {static_cast<int64_t>(random() % 4)};
    return Map{random_input({.dtype = *spec.key_dtype, .shape = count}, random),
               random_input({.dtype = spec.dtype, .shape = count}, random)};
  }
  if (spec.is_sequence) return std::vector{random_input(spec, random), random_input(spec, random)};
  return random_input(spec, random);
}

// The bytes also choose the kernels and the inputs, so that a finding repeats.
template <class Read>
void read_and_run(std::string_view bytes, Read read) {
  std::mt19937 random(digest_of(bytes).low);
  setenv("HEADRACE_ISA", std::array{"scalar", "avx2", "avx512"}[random() % 3], 1);
  const Model model = read(ModelOptions{.threads = 1 + static_cast<int>(random() % 2),
                                        .executor = random() % 4 == 0 ? "parallel" : "linear"});
  std::vector<Datum> inputs;
  for (const TensorSpec& spec : model.inputs()) inputs.push_back(random_datum(spec, random));
  model.run_any(inputs);
}

void inspect_and_run(const std::filesystem::path& path, std::string_view bytes) {
  read_and_run(bytes, [&](const ModelOptions& options) {
    Json details;
    if (bytes.size() % 4 == 0) {
      read_model(path, "", &details);
      to_text(details);
    }
    return Model(path, options);
  });
}

struct FilledCache {
  FilledCache() {
    run();
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
      if (file.is_regular_file()) files.emplace_back(file.path(), cache::read_file(file.path()).value());
    }
    std::ranges::sort(files);
  }

  // y = x @ ones + state, which has an index, an entry, a weight file and a list of variables.
  void run() const {
    constexpr int64_t kWidth = 96;
    Graph graph;
    const Value x = graph.input("x", DType::kFloat32, {1, kWidth});
    const Value ones = graph.constant(Tensor::of(std::vector(kWidth * kWidth, 1.0F), {kWidth, kWidth}));
    graph.output(graph.op("MatMul", {x, ones}) + graph.variable("state", Tensor::scalar(4.0F)));
    const Tensor y =
        Model(graph, {.cache_dir = folder}).run({Tensor::of(std::vector(kWidth, 1.0F), {1, kWidth})})[0];
    if (std::ranges::count(y.values<float>(), 100) != kWidth) report("the cache changed an answer");
  }

  std::filesystem::path folder = scratch() / "cache";
  std::vector<std::pair<std::filesystem::path, std::string>> files;
};

// A valid checksum lets the damage reach the decoder. Such a plan is not run: the cache's folder is trusted.
void decode_resealed(std::string entry) {
  const size_t start = cache::kEntryMark.size() + sizeof(Digest);
  if (!entry.starts_with(cache::kEntryMark) || entry.size() < start) return;
  const Digest checksum = digest_of(std::string_view(entry).substr(start));
  std::memcpy(&entry[cache::kEntryMark.size()], &checksum, sizeof(checksum));
  size_t names = sizeof(size_t);
  for (const std::string& name : cache::weight_names_in(entry).value_or(std::vector<std::string>()))
    names += sizeof(size_t) + name.size();
  Digest content;
  entry.copy(reinterpret_cast<char*>(&content), sizeof(content), std::min(start + names, entry.size()));
  WeightStore store(
      [](const Digest&, const ir::Type& type) { return Tensor::empty(type.dtype, type.shape); });
  cache::decode(entry, content, store);
}

}  // namespace

void model(std::string_view bytes) { inspect_and_run(write_file(scratch() / "model", bytes), bytes); }

// A zip archive, or else a folder's MANIFEST and, after a zero, its configuration.
void package(std::string_view bytes) {
  if (bytes.starts_with("PK")) {
    model(bytes);
    return;
  }
  const size_t end = std::min(bytes.find('\0'), bytes.size());
  write_file(scratch() / "metadata/MANIFEST", bytes.substr(0, end));
  write_file(scratch() / "metadata/config.cfg", bytes.substr(std::min(end + 1, bytes.size())));
  inspect_and_run(scratch(), bytes);
}

// The bytes say which file to damage, where, how much of it to drop, and what to put there.
void cache_entry(std::string_view bytes) {
  static const FilledCache kCache;
  if (bytes.size() < 4) return;
  const auto byte = [&](size_t i) { return size_t{static_cast<uint8_t>(bytes[i])}; };
  std::filesystem::remove_all(kCache.folder);
  std::filesystem::create_directories(kCache.folder / "weight");
  for (const auto& [path, contents] : kCache.files) write_file(path, contents);
  auto [path, contents] = kCache.files[byte(0) % kCache.files.size()];
  const size_t position = (byte(1) << 8 | byte(2)) % contents.size();
  const std::string_view inserted = bytes.substr(4);
  // Half of the time the file keeps its length.
  size_t dropped = byte(3) < 128 ? inserted.size() : byte(3) - 128;
  if (byte(3) == 255) dropped = contents.size();
  contents.replace(position, dropped, inserted);
  write_file(path, contents);
  try {
    if (byte(0) >= 192) cache::prune(cache::Writer(kCache.folder), cache::size_limit());
    kCache.run();
  } catch (const Error& error) {
    report(join("damage to the cache must be a miss, but: ", error.what()));
  }
  decode_resealed(contents);
}

}  // namespace hr::fuzz
