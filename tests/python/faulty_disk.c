// Preloaded into a process, this makes one step of saving go wrong.
//
// FAULT_STEP counts the calls below from 1. There the process is killed if FAULT is "kill", and otherwise the
// call fails. With PLAIN_DISK set there are neither unnamed files nor hard links, as on a memory card.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fail_with(int error) {
  errno = error;
  return -1;
}

static int is_faulty_step(void) {
  static int steps = 0;
  const char* chosen = getenv("FAULT_STEP");
  if (chosen == NULL || ++steps != atoi(chosen)) return 0;
  if (strcmp(getenv("FAULT"), "kill") == 0) raise(SIGKILL);
  return 1;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  if (getenv("PLAIN_DISK") != NULL && (flags & O_TMPFILE) == O_TMPFILE) return fail_with(EOPNOTSUPP);
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  if (getenv("PLAIN_DISK") != NULL) return fail_with(EPERM);
  return is_faulty_step() ? fail_with(ENOSPC) : syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int rename(const char* from, const char* to) {
  return is_faulty_step() ? fail_with(EIO) : syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int fsync(int descriptor) { return is_faulty_step() ? fail_with(ENOSPC) : 0; }
