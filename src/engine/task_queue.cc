#include "engine/task_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/spin.h"
#include "headrace/interrupt.h"

namespace hr {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A wait wakes this often, to see whether it has been interrupted.
constexpr Clock::duration kInterruptInterval = 100ms;
constexpr Clock::duration kIdleTimeout = 500ms;
// Only the first is ever thrown, so a stream that nobody waits for need not keep them all.
constexpr size_t kMaxFailures = 64;
constexpr size_t kMaxQueuedTasks = 1024;
constexpr size_t kMaxQueuedBytes = size_t{128} << 20;
// This many fit however large they are, so that the next run is ready when one ends.
constexpr size_t kMinQueuedTasks = 2;

// The threads of streams are not joined, so the end of the process cuts their work short.
struct Unfinished {
  ~Unfinished() {
    if (count == 0) return;
    log(LogLevel::kWarning, join("the process ends with ", count_of(count.load(), "task"),
                                 " of its streams unfinished; wait for them with synchronize"));
  }
  std::atomic<int64_t> count = 0;
  AtFork at_fork{{.in_child = [this] { count = 0; }}};
};

std::atomic<int64_t>& unfinished_tasks() {
  static Unfinished unfinished;
  return unfinished.count;
}

thread_local const TaskQueue* queue_of_this_thread = nullptr;
std::atomic<int> streams_made = 0;

[[noreturn]] void refuse_forked() {
  fail<Error>("this stream belongs to the parent process; make a new Stream after the fork");
}

template <class Action>
std::exception_ptr error_of(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
    if (!std::current_exception()) throw;
    return std::current_exception();
  }
}

}  // namespace

Task::Task(const TaskQueue* queue) : queue_(queue), process_(getpid()) {}

void Task::finish() {
  const std::lock_guard lock(mutex_);
  is_done_.store(true, std::memory_order_release);
  changed_.notify_all();
}

void Task::wait(Timeout timeout) {
  if (timeout && !(timeout->count() >= 0))
    fail<InputError>("the timeout is ", timeout->count(), "; it must be 0 or more seconds");
  if (is_done()) return;
  if (process_ != getpid()) refuse_forked();
  if (queue_of_this_thread == queue_)
    fail<Error>("work on a stream cannot wait for later work on the same stream");
  const Clock::time_point started = Clock::now();
  while (!is_done()) {
    const std::chrono::duration<double> left =
        timeout ? *timeout - (Clock::now() - started) : kInterruptInterval;
    if (left <= 0s)
      fail<TimeoutError>("the stream's work did not end within ", timeout.value_or(0s).count(), " s");
    InterruptScope::sleep([&] {
      if (spin_until(20us, [&] { return is_done(); })) return;
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, std::min<std::chrono::duration<double>>(left, kInterruptInterval),
                        [&] { return is_done(); });
    });
    InterruptScope::poll();
  }
}

TaskQueue::TaskQueue() : process_(getpid()), number_(++streams_made) {}

bool TaskQueue::is_on_a_stream() { return queue_of_this_thread != nullptr; }

bool TaskQueue::is_forked() const { return process_ != getpid(); }

bool TaskQueue::is_full() const {
  return items_.size() >= kMaxQueuedTasks ||
         (items_.size() >= kMinQueuedTasks && queued_bytes_ >= kMaxQueuedBytes);
}

// The lock is released around `sleep`, which may itself wait for an interpreter's lock.
void TaskQueue::wait_for_room(std::unique_lock<std::mutex>& lock) {
  while (is_full()) {
    lock.unlock();
    InterruptScope::sleep([&] {
      std::unique_lock held(mutex_);
      has_room_.wait_for(held, kInterruptInterval, [&] { return !is_full(); });
    });
    InterruptScope::poll();
    lock.lock();
  }
}

void TaskQueue::start_thread() {
  try {
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
  } catch (const std::system_error& error) {
    fail<Error>("the stream's thread could not start (", error.what(), "); use fewer streams");
  }
  has_thread_ = true;
}

Future TaskQueue::push(Work work, Callback callback, size_t bytes) {
  if (is_forked()) refuse_forked();
  const auto task = std::make_shared<Task>(this);
  // Its first use registers with AtFork, which must not happen under the lock.
  std::atomic<int64_t>& unfinished = unfinished_tasks();
  std::unique_lock lock(mutex_);
  if (work && !is_on_a_stream()) wait_for_room(lock);
  if (!work && !has_thread_) {
    // Nothing is in front of this mark, so it is reached already.
    task->finish();
    return Future(task);
  }
  if (!has_thread_) start_thread();

  ++pushed_;
  trace::Event launch = {trace::Kind::kLaunch, number_, "launch", 0, pushed_};
  if (work && trace::is_on(trace::kStreams)) {
    launch.start = trace::now();
    launch.end = launch.start;
    trace::record(launch);
  }
  if (work) ++unfinished;
  items_.push_back({task, std::move(work), std::move(callback), launch, bytes});
  queued_bytes_ += bytes;
  has_work_.notify_one();
  return Future(task);
}

void TaskQueue::note_failure(std::shared_ptr<Task> task) {
  const std::lock_guard lock(mutex_);
  std::erase_if(failures_, [](const auto& earlier) { return earlier->is_reported.load(); });
  if (failures_.size() < kMaxFailures) failures_.push_back(std::move(task));
}

void TaskQueue::perform(Item item) {
  if (item.work) {
    const trace::Span span(trace::kStreams, [&] {
      return trace::Event{trace::Kind::kStreamTask, number_, "stream task", 0, item.launch.a,
                          item.launch.start};
    });
    item.task->error = error_of([&] { item.task->outputs = item.work(); });
    --unfinished_tasks();
  }
  item.work = nullptr;
  if (item.task->error) note_failure(item.task);
  item.task->finish();
  if (!item.callback) return;
  const auto callback_task = std::make_shared<Task>(this);
  callback_task->error = error_of([&] { item.callback(Future(item.task)); });
  if (callback_task->error) note_failure(callback_task);
}

bool TaskQueue::is_idle() {
  const std::lock_guard lock(mutex_);
  return performed_ == pushed_;
}

void TaskQueue::serve() {
  pthread_setname_np(pthread_self(), "headrace-stream");
  queue_of_this_thread = this;
  queues_of_stream = &device_queues_;
  std::unique_lock lock(mutex_);
  while (has_work_.wait_for(lock, kIdleTimeout, [&] { return !items_.empty(); })) {
    Item item = std::move(items_.front());
    items_.pop_front();
    queued_bytes_ -= item.bytes;
    has_room_.notify_one();
    lock.unlock();
    perform(std::move(item));
    lock.lock();
    ++performed_;
  }
  has_thread_ = false;
}

void TaskQueue::synchronize(Timeout timeout) {
  const trace::Span span(trace::kStreams, "Stream.synchronize");
  push({}).synchronize(timeout);
  std::unique_lock lock(mutex_);
  const std::deque<std::shared_ptr<Task>> failures = std::exchange(failures_, {});
  lock.unlock();
  for (const auto& task : failures) {
    if (!task->is_reported) std::rethrow_exception(task->error);
  }
}

}  // namespace hr
