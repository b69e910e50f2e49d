// Compiling kernels for the host, and running their threads one after another.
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

using Entry = void (*)(const void* arguments, unsigned block, unsigned thread, void (*barrier)(bool));

struct TemporaryFolder {
  TemporaryFolder() {
    if (mkdtemp(path.data()) == nullptr) throw Error("cannot make " + path);
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }
  std::string path = std::filesystem::temp_directory_path() / "headrace-kernel-XXXXXX";
};

enum Stop { kNotStarted, kAtWarpBarrier, kAtBlockBarrier, kDone };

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

void barrier(bool whole_block) {
  Fibre& fibre = running.fibres[running.thread];
  fibre.stop = whole_block ? kAtBlockBarrier : kAtWarpBarrier;
  swapcontext(&fibre.context, &running.scheduler);
}

Stop resume(unsigned thread) {
  running.thread = thread;
  Fibre& fibre = running.fibres[thread];
  if (fibre.stop == kNotStarted) {
    getcontext(&fibre.context);
    fibre.context.uc_stack = {fibre.stack, 0, sizeof(fibre.stack)};
    fibre.context.uc_link = &running.scheduler;
    makecontext(
        &fibre.context,
        [] {
          running.entry(running.arguments, running.block, running.thread, barrier);
          running.fibres[running.thread].stop = kDone;
        },
        0);
  }
  swapcontext(&running.scheduler, &fibre.context);
  return fibre.stop;
}

void expect_same(Stop a, Stop b) {
  if (a != b) throw Error("a kernel's threads do not all reach the same barrier");
}

// A warp runs as far ahead of the others as it may. Says whether any thread reached a barrier.
bool run_block(unsigned threads) {
  bool has_barriers = false;
  for (Fibre& fibre : running.fibres) fibre.stop = kNotStarted;
  while (running.fibres[0].stop != kDone) {
    for (unsigned first = 0; first < threads; first += 32) {
      Stop stop = kAtWarpBarrier;
      while (stop == kAtWarpBarrier) {
        stop = resume(first);
        if (stop != kDone) has_barriers = true;
        for (unsigned thread = first + 1; thread < first + 32; ++thread) expect_same(resume(thread), stop);
      }
      expect_same(stop, running.fibres[0].stop);
    }
  }
  return has_barriers;
}

}  // namespace

std::string compile_for_host(const std::string& source) {
#ifdef HAS_NVRTC
  compile_for("sm_90", source);
#endif
  const size_t name = source.rfind(" hr_");
  const TemporaryFolder folder;
  std::ofstream(folder.path + "/kernel.cc")
      << source
      << "extern \"C\" void entry(const Arguments* a, unsigned block, unsigned thread, void (*hook)(bool)) {"
      << "blockIdx.x = block; threadIdx.x = thread; barrier = hook;"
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
  running.entry = reinterpret_cast<Entry>(function.get());
  running.arguments = arguments;
  bool has_barriers = true;
  for (running.block = 0; running.block < blocks; ++running.block) {
    if (has_barriers) {
      has_barriers = run_block(threads);
      continue;
    }
    for (unsigned thread = 0; thread < threads; ++thread)
      running.entry(arguments, running.block, thread, nullptr);
  }
}

}  // namespace hr::cuda
