#include "compat/common/status.h"

#include <mutex>
#include <set>

#include "base/log.h"
#include "ge/ge_api.h"
#include "headrace/interrupt.h"

namespace hr::compat {
namespace {

constexpr size_t kMostWarnings = 1000;

struct Note {
  uint64_t serial = 0;
  std::string text;
};

struct Notes {
  std::mutex mutex;
  uint64_t count = 0;
  Note for_all;
  std::set<std::string> warned;
  std::string warnings;
};

Notes& notes() {
  static auto& kept = *new Notes;  // Outlives threads at exit.
  return kept;
}

// Plain data, because a program's static destructors may fail after this thread's own have run.
thread_local uint64_t own_serial = 0;
thread_local char own_text[8192];

ge::Status status_in_flight() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal.status;
  } catch (const InputError&) {
    return ge::PARAM_INVALID;
  } catch (const FileError&) {
    return ge::PATH_INVALID;
  } catch (const std::bad_alloc&) {
    return ge::MEMALLOC_FAILED;
  } catch (const Interruption&) {
    throw;
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    return ge::FAILED;
  }
}

}  // namespace

ge::Status report(const char* call, bool is_for_all) {
  const ge::Status status = status_in_flight();
  const std::string text = join(call, ": ", message_of(std::current_exception()));
  log(LogLevel::kInfo, text);
  const std::lock_guard lock(notes().mutex);
  own_serial = ++notes().count;
  own_text[text.copy(own_text, sizeof(own_text) - 1)] = '\0';
  if (is_for_all) notes().for_all = {own_serial, text};
  return status;
}

std::string last_error() {
  const std::lock_guard lock(notes().mutex);
  return notes().for_all.serial > own_serial ? notes().for_all.text : own_text;
}

void warn(const std::string& text) {
  const std::lock_guard lock(notes().mutex);
  if (notes().warned.size() >= kMostWarnings || !notes().warned.insert(text).second) return;
  notes().warnings += text + "\n";
  log(LogLevel::kWarning, text);
}

}  // namespace hr::compat

ge::AscendString ge::GEGetErrorMsgV2() { return hr::compat::last_error(); }

ge::AscendString ge::GEGetWarningMsgV2() {
  const std::lock_guard lock(hr::compat::notes().mutex);
  return hr::compat::notes().warnings;
}
