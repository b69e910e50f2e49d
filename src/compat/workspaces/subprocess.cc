#include "compat/workspaces/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/environment.h"
#include "base/file.h"
#include "compat/common/parsing.h"
#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

/// `variables`, and those of this process that they do not replace.
std::vector<std::string> with_inherited(const std::vector<std::string>& variables) {
  std::vector<std::string> all = variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const auto replaces_it = [&](const std::string& variable) {
      return inherited.starts_with(variable.substr(0, variable.find('=') + 1));
    };
    if (std::ranges::none_of(variables, replaces_it)) all.emplace_back(inherited);
  }
  return all;
}

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> list;
  for (std::string& word : words) list.push_back(word.data());
  list.push_back(nullptr);
  return list;
}

}  // namespace

std::optional<std::filesystem::path> find_program(const std::string& name) {
  for (const std::string& folder : split(environment_variable("PATH") + ":/usr/bin", ':')) {
    const std::filesystem::path path = std::filesystem::path(folder) / name;
    if (access(path.c_str(), X_OK) == 0) return std::filesystem::absolute(path);
  }
  return std::nullopt;
}

bool run_program(const std::filesystem::path& program, std::vector<std::string> arguments,
                 const std::vector<std::string>& variables, const std::filesystem::path& output) {
  arguments.insert(arguments.begin(), program.native());
  std::vector<std::string> environment = with_inherited(variables);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, null_terminated(arguments).data(),
                                null_terminated(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    errno = error;
    fail_on_file("run", program);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  InterruptScope::poll();
  return status == 0;
}

}  // namespace hr::compat
