#include "engine/task_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <thread>

#include "base/fail.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/spin.h"
#include "headrace/interrupt.h"

namespace hr {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Clock::duration kLongestNap = 100ms, kIdleLife = 500ms;
// Only the first is ever thrown, so a stream that nobody waits for need not keep them all.
constexpr size_t kMostFailures = 64;
constexpr size_t kMostTasks = 1024, kMostBytes = size_t{128} << 20;
// However large they are, so that the next run is ready when one ends.
constexpr size_t kLeastTasks = 2;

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

thread_local const TaskQueue* served = nullptr;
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
  if (served == queue_) fail<Error>("work on a stream cannot wait for later work on the same stream");
  for (const Clock::time_point started = Clock::now(); !is_done(); InterruptScope::poll()) {
    const std::chrono::duration<double> left = timeout ? *timeout - (Clock::now() - started) : kLongestNap;
    if (left <= 0s)
      fail<TimeoutError>("the stream's work did not end within ", timeout.value_or(0s).count(), " s");
    InterruptScope::sleep([&] {
      if (spin_until(20us, [&] { return is_done(); })) return;
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, std::min<std::chrono::duration<double>>(left, kLongestNap),
                        [&] { return is_done(); });
    });
  }
}

TaskQueue::TaskQueue() : process_(getpid()), number_(++streams_made) {}

bool TaskQueue::is_on_a_stream() { return served != nullptr; }

bool TaskQueue::is_forked() const { return process_ != getpid(); }

bool TaskQueue::is_full() const {
  return items_.size() >= kMostTasks || (items_.size() >= kLeastTasks && queued_bytes_ >= kMostBytes);
}

// The lock is let go around the wrapper, which may wait for an interpreter's own.
void TaskQueue::wait_for_room(std::unique_lock<std::mutex>& lock) {
  while (is_full()) {
    lock.unlock();
    InterruptScope::sleep([&] {
      std::unique_lock held(mutex_);
      has_room_.wait_for(held, kLongestNap, [&] { return !is_full(); });
    });
    InterruptScope::poll();
    lock.lock();
  }
}

Future TaskQueue::push(Work work, Callback callback, size_t bytes) {
  if (is_forked()) refuse_forked();
  const auto task = std::make_shared<Task>(this);
  std::atomic<int64_t>& unfinished = unfinished_tasks();
  std::unique_lock lock(mutex_);
  if (work && !is_on_a_stream()) wait_for_room(lock);
  // Nothing is in front of it, so a mere mark is reached already.
  if (!work && !has_thread_) return task->finish(), Future(task);
  try {
    if (!has_thread_) std::thread([self = shared_from_this()] { self->serve(); }).detach();
  } catch (const std::system_error& error) {
    fail<Error>("the stream's thread could not start (", error.what(), "); use fewer streams");
  }
  has_thread_ = true;
  trace::Event launch = {trace::Kind::kLaunch, number_, "launch", 0, ++pushed_};
  if (work && trace::is_on(trace::kStreams)) launch.start = launch.end = trace::now(), trace::record(launch);
  if (work) ++unfinished;
  items_.push_back({task, std::move(work), std::move(callback), launch, bytes});
  queued_bytes_ += bytes;
  has_work_.notify_one();
  return Future(task);
}

void TaskQueue::note_failure(std::shared_ptr<Task> task) {
  const std::lock_guard lock(mutex_);
  std::erase_if(failures_, [](const auto& earlier) { return earlier->is_reported.load(); });
  if (failures_.size() < kMostFailures) failures_.push_back(std::move(task));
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
  const auto called = std::make_shared<Task>(this);
  called->error = error_of([&] { item.callback(Future(item.task)); });
  if (called->error) note_failure(called);
}

void TaskQueue::serve() {
  pthread_setname_np(pthread_self(), "headrace-stream");
  served = this, queues_of_stream = &device_queues_;
  std::unique_lock lock(mutex_);
  while (has_work_.wait_for(lock, kIdleLife, [&] { return !items_.empty(); })) {
    Item item = std::move(items_.front());
    items_.pop_front();
    queued_bytes_ -= item.bytes;
    has_room_.notify_one();
    lock.unlock();
    perform(std::move(item));
    lock.lock();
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
