// Compiling kernels for the host, and running their threads in turns.
#include <dlfcn.h>
#include <ucontext.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include "cuda/emulator/emulator.h"
#include "cuda/module/compiler.h"
#include "headrace/error.h"

namespace hr::cuda {
namespace {

using Entry = void (*)(const void* arguments, unsigned block, unsigned thread, void (*meet)(bool));

struct TemporaryFolder {
  TemporaryFolder() {
    if (mkdtemp(path.data()) == nullptr) throw Error("cannot make " + path);
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }
  std::string path = std::filesystem::temp_directory_path() / "headrace-kernel-XXXXXX";
};

enum Stop { kNotStarted, kAtWarpMeeting, kAtBlockMeeting, kDone };

struct Fibre {
  ucontext_t context;
  Stop stop;
  char stack[32 << 10];
};

// A kernel keeps its state in statics, so one runs at a time.
struct {
  std::mutex mutex;
  Fibre fibres[256];
  ucontext_t scheduler;
  Entry entry;
  const void* arguments;
  unsigned block, thread;
} running;

void meet(bool whole_block) {
  Fibre& own = running.fibres[running.thread];
  own.stop = whole_block ? kAtBlockMeeting : kAtWarpMeeting;
  swapcontext(&own.context, &running.scheduler);
}

Stop resume(unsigned thread) {
  Fibre& fibre = running.fibres[running.thread = thread];
  if (fibre.stop == kNotStarted) {
    getcontext(&fibre.context);
    fibre.context.uc_stack = {fibre.stack, 0, sizeof(fibre.stack)};
    fibre.context.uc_link = &running.scheduler;
    makecontext(
        &fibre.context,
        [] {
          running.entry(running.arguments, running.block, running.thread, meet);
          running.fibres[running.thread].stop = kDone;
        },
        0);
  }
  swapcontext(&running.scheduler, &fibre.context);
  return fibre.stop;
}

void expect_same(Stop a, Stop b) {
  if (a != b) throw Error("a kernel's threads do not all reach the same meeting");
}

// A warp runs as far ahead of the others as it may. Says whether any threads met.
bool run_block(unsigned threads) {
  bool have_met = false;
  for (Fibre& fibre : running.fibres) fibre.stop = kNotStarted;
  while (running.fibres[0].stop != kDone) {
    for (unsigned first = 0; first < threads; first += 32) {
      Stop stop = kAtWarpMeeting;
      while (stop == kAtWarpMeeting) {
        have_met |= (stop = resume(first)) != kDone;
        for (unsigned thread = first + 1; thread < first + 32; ++thread) expect_same(resume(thread), stop);
      }
      expect_same(stop, running.fibres[0].stop);
    }
  }
  return have_met;
}

}  // namespace

std::string compile_for_host(const std::string& source) {
#ifdef HAS_NVRTC
  compile_for(90, source);
#endif
  const size_t name = source.rfind(" hr_");
  const TemporaryFolder folder;
  std::ofstream(folder.path + "/kernel.cc")
      << source
      << "extern \"C\" void entry(const Arguments* a, unsigned block, unsigned thread, void (*hook)(bool)) {"
      << "blockIdx.x = block, threadIdx.x = thread, meet = hook;"
      << source.substr(name, source.find('(', name) - name) << "(*a); }";
  // A GPU faults on a misaligned pack, so that is checked here too.
  const std::string command = "cd '" + folder.path +
                              "' && g++ -std=c++17 -O1 -w -Wno-psabi -shared -fPIC -nostdlib "
                              "-fno-exceptions -fno-gnu-unique -fsanitize=alignment,bounds "
                              "-fsanitize-undefined-trap-on-error -include '" HOST_CUDA
                              "' kernel.cc -o kernel.so -lgcc";
  if (std::system(command.c_str()) != 0) throw Error("a kernel does not compile for the host");
  return (std::ostringstream() << std::ifstream(folder.path + "/kernel.so").rdbuf()).str();
}

Handle load_on_host(const std::string& binary) {
  const TemporaryFolder folder;
  std::ofstream(folder.path + "/kernel.so") << binary;
  void* library = dlopen((folder.path + "/kernel.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(dlerror());
  return {dlsym(library, "entry"), [](void*) {}};
}

void run_on_host(const Handle& function, uint32_t blocks, uint32_t threads, const void* arguments) {
  const std::lock_guard lock(running.mutex);
  running.entry = reinterpret_cast<Entry>(function.get()), running.arguments = arguments;
  bool do_threads_meet = true;
  for (running.block = 0; running.block < blocks; ++running.block) {
    for (unsigned thread = 0; thread < threads && !do_threads_meet; ++thread)
      running.entry(arguments, running.block, thread, nullptr);
    if (do_threads_meet) do_threads_meet = run_block(threads);
  }
}

}  // namespace hr::cuda
