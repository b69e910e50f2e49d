// headrace_fuzz --target=onnx --parts=FOLDER [libFuzzer's options] CORPUS
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <map>

#include "base/fail.h"
#include "base/memory.h"
#include "fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace hr::fuzz {
namespace {

// A model may loop for ever, so long as it can be stopped.
constexpr std::chrono::milliseconds kTimeForEachInput(300);
struct TimedOut : Interruption {};

std::string chosen_name;
Target* chosen = nullptr;

// A pipeline and a request must end by themselves.
bool can_loop() {
  const std::array finite = {pipeline, http_connection, http2_connection, http_body, grpc_message};
  return std::ranges::count(finite, chosen) == 0;
}

// The header is JSON, after its length.
std::string mutate_checkpoint(std::string_view bytes, uint32_t seed) {
  uint64_t length = 0;
  if (bytes.size() < sizeof(length)) return std::string(bytes);
  bytes.copy(reinterpret_cast<char*>(&length), sizeof(length));
  const std::string_view old_header = bytes.substr(sizeof(length), length);
  const std::string_view tensors = bytes.substr(sizeof(length) + old_header.size());
  const std::string header = mutate_json(old_header, seed);
  length = header.size();
  return join(std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)), header, tensors);
}

// Gives the bytes as they are if the format has no mutator of its own.
std::string mutate_keeping_structure(std::string_view bytes, uint32_t seed) {
  if (chosen_name == "onnx" || chosen_name == "tensorflow" || chosen == grpc_message)
    return mutate_message(bytes, seed);
  if (chosen == checkpoint) return mutate_checkpoint(bytes, seed);
  if (chosen != pipeline && chosen != package && chosen != language_folder && chosen != http_body)
    return std::string(bytes);
  const size_t json_end = std::min(bytes.find('\0'), bytes.size());
  return join(mutate_json(bytes.substr(0, json_end), seed), bytes.substr(json_end));
}

}  // namespace

const std::filesystem::path& scratch() {
  static const struct Folder {
    std::filesystem::path path = std::filesystem::temp_directory_path() / join("headrace-fuzz-", getpid());
    ~Folder() { std::filesystem::remove_all(path); }
  } kFolder;
  return kFolder.path;
}

std::filesystem::path write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string option_in(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  report(join("give ", prefix));
}

void report(std::string_view finding) {
  std::fputs(join("finding: ", finding, "\n").c_str(), stderr);
  std::abort();
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::map<std::string, Target*> targets = {{"onnx", model},
                                                  {"tensorflow", model},
                                                  {"tflite", model},
                                                  {"nnpackage", package},
                                                  {"cache", cache_entry},
                                                  {"npy", arrays},
                                                  {"safetensors", checkpoint},
                                                  {"csv", table},
                                                  {"pipeline", pipeline},
                                                  {"circle", model},
                                                  {"image", image},
                                                  {"gguf", gguf},
                                                  {"language", language_folder},
                                                  {"http", http_connection},
                                                  {"http2", http2_connection},
                                                  {"request", http_body},
                                                  {"grpc", grpc_message},
                                                  {"pbtxt", triton_config}};
  const std::span given(*arguments, *count);
  chosen_name = option_in(given, "--target=");
  chosen = targets.at(chosen_name);
  std::filesystem::copy(option_in(given, "--parts="), scratch(), std::filesystem::copy_options::recursive);
  setenv("HEADRACE_LOG", "off", 1);
  largest_piece = 16 << 20;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeForEachInput;
  const InterruptScope scope([&] {
    if (can_loop() && std::chrono::steady_clock::now() > deadline) throw TimedOut();
  });
  try {
    chosen({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    // Not by strstr, whose words libFuzzer would learn and put into names.
    const std::string_view message = error.what();
    const std::string_view mark = "internal error at ";
    if (!std::ranges::search(message, mark, [](char a, char b) { return a == b; }).empty()) report(message);
  } catch (const TimedOut&) {
    return -1;
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  if (seed % 8 == 0) return LLVMFuzzerMutate(data, size, most);
  if (chosen_name == "tflite" || chosen_name == "circle") {
    mutate_word({data, size}, seed);
    return size;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const std::string changed = mutate_keeping_structure(bytes, seed);
  if (changed != bytes && changed.size() <= most) return changed.copy(reinterpret_cast<char*>(data), most);
  return LLVMFuzzerMutate(data, size, most);
}

}  // namespace hr::fuzz
