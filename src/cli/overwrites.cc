#include "cli/overwrites.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "base/fail.h"
#include "base/file.h"
#include "base/paths.h"
#include "cli/values.h"
#include "data/image_files.h"
#include "formats/model_file.h"

namespace hr::cli {
namespace {

struct SourceFile {
  std::string_view role;
  std::filesystem::path path;
};

void add_images(const std::filesystem::path& folder, std::vector<SourceFile>& sources) {
  try {
    for (const std::filesystem::path& image : data::find_images(folder).paths)
      sources.push_back({"the image", image});
  } catch (const Error&) {
    // It is no folder of images. If it should be one, reading it will tell.
  }
}

std::vector<SourceFile> sources_of(const Arguments& arguments) {
  const bool is_pipeline = is_pipeline_name(arguments.file);
  std::vector<SourceFile> sources = {{is_pipeline ? "the pipeline" : "the model", arguments.file}};
  if (!is_pipeline) {
    for (const std::filesystem::path& part : parts_of_model(arguments.file))
      sources.push_back({"a part of the model", part});
  }
  if ((is_pipeline || !arguments.read_as.empty()) && arguments.inputs.empty())
    sources.push_back({"the data", "/dev/stdin"});
  if (!arguments.labels.empty()) sources.push_back({"--labels", arguments.labels});
  for (const std::vector<std::string>* list : {&arguments.inputs, &arguments.training.targets}) {
    for (const std::string& argument : *list) {
      const std::string path = argument == "-" ? "/dev/stdin" : split_name(argument).path;
      sources.push_back({"the data", path});
      add_images(path, sources);
    }
  }
  return sources;
}

// Only such a file has anything to lose.
bool is_file_with_contents(const std::filesystem::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

void refuse_overwriting_sources(const Arguments& arguments, std::vector<ResultFile> results) {
  results.push_back({"standard output", "/dev/stdout"});
  std::erase_if(results, [](const ResultFile& result) { return !is_file_with_contents(result.path); });
  if (results.empty()) return;
  for (const SourceFile& source : sources_of(arguments)) {
    for (const ResultFile& result : results) {
      if (is_same_file(result.path, source.path))
        fail<UsageError>(result.role, " would overwrite ", source.role, " ", quote(source.path.native()),
                         "; choose another file");
    }
  }
}

}  // namespace

std::filesystem::path path_beside_output(const Arguments& arguments, const std::string& chosen,
                                         const char* extension) {
  if (!chosen.empty()) return chosen;
  if (is_stream(arguments.output)) return {};
  return std::filesystem::path(arguments.output).replace_extension(extension);
}

void check_results(const Arguments& arguments, const std::vector<ResultFile>& results) {
  refuse_overwriting_sources(arguments, results);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].path.empty()) continue;
    for (const ResultFile& earlier : std::span(results).first(i)) {
      if (!earlier.path.empty() && is_same_file(results[i].path, earlier.path))
        fail<UsageError>(results[i].role, " and ", earlier.role, " are both ", quote(earlier.path.native()),
                         "; give each its own file");
    }
    // Throws now if the file cannot be written. It is never committed.
    const AtomicFile trial(results[i].path);
  }
}

void print_report(const std::vector<ResultFile>& results, const std::string& text) {
  const auto is_standard_output = [](const ResultFile& result) {
    return is_still_at(STDOUT_FILENO, result.path);
  };
  if (std::ranges::any_of(results, is_standard_output)) {
    print_note(text);
  } else {
    print(text);
  }
}

}  // namespace hr::cli
