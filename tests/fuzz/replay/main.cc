// Stands in for libFuzzer, so that the fuzz targets also run in builds without it, such as the one that users
// get.
//
// headrace_fuzz --target=onnx --parts=FOLDER --runs=N --current=FILE FILES_OR_FOLDERS...
//
// It tries each file as it is, and then N seeded changes of them. After a crash, FILE holds the cause.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/progress.h"
#include "base/text.h"
#include "fuzz/targets.h"

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments);
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed);

namespace hr::fuzz {
namespace {

// A call that cannot be interrupted for this long is a finding.
constexpr unsigned kLongestSeconds = 60;

std::mt19937 generator(1);

uint8_t* data_of(std::string& bytes) { return reinterpret_cast<uint8_t*>(bytes.data()); }

// Mostly one byte, as a bad disk or a bad download changes it.
void damage(std::string& bytes) {
  if (bytes.empty()) return;
  constexpr char kExtremes[] = {0, 1, 0x7F, '\x80', '\xFF'};
  const size_t at = generator() % bytes.size();
  const size_t length = 1 + generator() % 16;
  switch (generator() % 16) {
    case 0: bytes.resize(at); break;
    case 1: bytes.erase(at, length); break;
    case 2: bytes.insert(at, bytes.substr(generator() % bytes.size(), length)); break;
    case 3: std::fill_n(&bytes[at], std::min(length, bytes.size() - at), '\0'); break;
    case 4:
    case 5:
    case 6:
    case 7: bytes[at] = kExtremes[generator() % std::size(kExtremes)]; break;
    case 8:
    case 9:
    case 10:
    case 11: bytes[at] = static_cast<char>(bytes[at] ^ (1 << generator() % 8)); break;
    default: bytes[at] = static_cast<char>(generator());
  }
}

// Half of the changes keep the format's structure, and so reach further.
std::string changed(std::string bytes) {
  if (generator() % 2 == 0) {
    const size_t size = bytes.size();
    bytes.resize(2 * size + 64);
    bytes.resize(LLVMFuzzerCustomMutator(data_of(bytes), size, bytes.size(), generator()));
    return bytes;
  }
  do {
    damage(bytes);
  } while (generator() % 4 == 0);
  return bytes;
}

std::vector<std::string> read_corpus(std::span<char*> arguments) {
  std::vector<std::filesystem::path> paths;
  for (const std::string_view argument : arguments.subspan(1)) {
    if (std::filesystem::is_regular_file(argument)) paths.emplace_back(argument);
    if (!std::filesystem::is_directory(argument)) continue;
    for (const auto& entry : std::filesystem::directory_iterator(argument)) paths.push_back(entry.path());
  }
  if (paths.empty()) report("there are no files to start from");
  std::ranges::sort(paths);
  std::vector<std::string> corpus;
  for (const std::filesystem::path& path : paths) corpus.emplace_back(FileBytes(path).bytes());
  return corpus;
}

void try_input(std::string bytes, const Descriptor& current) {
  if (ftruncate(current.get(), 0) != 0 || pwrite(current.get(), bytes.data(), bytes.size(), 0) < 0)
    report("the file of --current cannot be written");
  alarm(kLongestSeconds);
  LLVMFuzzerTestOneInput(data_of(bytes), bytes.size());
}

void replay(std::span<char*> arguments) {
  const std::string target = option_in(arguments, "--target=");
  const std::vector<std::string> corpus = read_corpus(arguments);
  const int64_t runs = std::stoll(option_in(arguments, "--runs="));
  const int64_t total = std::ssize(corpus) + runs;
  const Descriptor current(open(option_in(arguments, "--current=").c_str(), O_WRONLY | O_CREAT, 0666));
  Progress progress(join(target, " files"));
  for (int64_t i = 0; i < total; ++i) {
    try_input(i < std::ssize(corpus) ? corpus[i] : changed(corpus[generator() % corpus.size()]), current);
    progress.show(i + 1, static_cast<double>(i + 1) / static_cast<double>(total));
  }
  progress.hide();
  std::puts(join(target, ": ", count_of(corpus.size(), "file"), " and ", runs,
                 " damaged ones gave a result or an error")
                .c_str());
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  damage(bytes);
  return bytes.copy(reinterpret_cast<char*>(data), most);
}

}  // namespace hr::fuzz

int main(int count, char** arguments) {
  LLVMFuzzerInitialize(&count, &arguments);
  hr::fuzz::replay({arguments, static_cast<size_t>(count)});
}
