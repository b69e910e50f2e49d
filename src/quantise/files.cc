#include "quantise/files.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/fail.h"
#include "base/file.h"
#include "base/paths.h"
#include "formats/model_file.h"
#include "formats/onnx.h"

namespace hr::quantise {

using Path = std::filesystem::path;

static std::set<Path> files_of(const Path& model) {
  std::error_code ignored;
  if (!std::filesystem::exists(model, ignored) || is_stream(model)) return {};
  const std::vector<Path> parts = parts_of_model(model);
  std::set<Path> files = {resolve_links(model)};
  for (const Path& part : parts) files.insert(resolve_links(part));
  std::erase_if(files, [&](const Path& file) { return !std::filesystem::is_regular_file(file, ignored); });
  return files;
}

void check_output(const Path& output, const Path& source) {
  check_onnx_name(output);
  for (const Path& file : files_of(source)) {
    if (is_same_file(output, file) || is_same_file(onnx::data_path_for(output), file))
      fail<InputError>("the output would overwrite ", quote(file.native()),
                       ", which is the source or a part of it; choose another name");
  }
  // It is never committed. Opening a pipe would end its reader's wait.
  if (!is_stream(output)) const AtomicFile trial(output);
}

int64_t bytes_of(const GraphDef& graph, const Path& path) {
  int64_t bytes = 0;
  for (const Path& file : files_of(path)) bytes += static_cast<int64_t>(std::filesystem::file_size(file));
  return bytes > 0 ? bytes : static_cast<int64_t>(onnx_size_of(graph));
}

}  // namespace hr::quantise
