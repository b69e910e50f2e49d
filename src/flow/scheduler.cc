#include "flow/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/spin.h"
#include "engine/engine.h"
#include "flow/ledger.h"

namespace hr::flow {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::microseconds kSpinTime = 20us;
constexpr Clock::duration kPatience = 1ms;
constexpr Clock::duration kLongestNap = 100ms;

std::atomic<uint64_t> forks = 0;

uint64_t current_generation() {
  [[maybe_unused]] static const int kHandler = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

bool has_object(const Stage& stage) {
  return stage.layout->placed ||
         (stage.layout->function() != nullptr && stage.layout->function()->make_object);
}

std::unique_ptr<Processor> make_processor(const StageLayout& stage, void* object) {
  if (stage.process() != nullptr) return make_process_processor(*stage.process());
  if (std::holds_alternative<Gather>(stage.task)) return make_gather_processor(stage);
  if (std::holds_alternative<Window>(stage.task)) return make_window_processor(stage);
  if (stage.batch) return make_batch_processor(stage, object);
  return stage.placed ? make_placed_processor(stage, *static_cast<Worker*>(object))
                      : make_call_processor(stage, object);
}

// The lock is held for very short times, so trying again beats going to sleep on it.
void acquire(std::unique_lock<std::mutex>& lock) {
  if (!spin_until(kSpinTime, [&] { return lock.try_lock(); })) lock.lock();
}

}  // namespace

Scheduler::Scheduler(Layout layout)
    : layout_(std::move(layout)), network_(layout_), generation_(current_generation()) {}

// Each thread holds the scheduler, so any that was not joined has already left its body.
Scheduler::~Scheduler() {
  for (std::thread& thread : threads_) thread.detach();
}

bool Scheduler::is_forked() const { return generation_ != current_generation(); }

Scheduler::Lock Scheduler::lock() {
  if (is_forked())
    fail<Error>("this flow belongs to the parent process; build a new FlowGraph after the fork");
  Lock held(mutex_, std::defer_lock);
  acquire(held);
  return held;
}

size_t Scheduler::plan_threads() {
  size_t shared = 0;
  for (Stage& stage : network_.stages()) {
    const FunctionPp::Definition* function = stage.layout->placed ? nullptr : stage.layout->function();
    for (size_t replica = 0; replica < stage.replicas.size(); ++replica) {
      if (!has_object(stage)) {
        stage.replicas[replica] = make_processor(*stage.layout, nullptr);
        ++shared;
        continue;
      }
      const auto same = std::ranges::find_if(hosts_, [&](const Host& host) {
        return function != nullptr && host.function != nullptr && function->shares_object &&
               host.function->shares_object && host.function->make_object == function->make_object;
      });
      Host& host = same != hosts_.end() ? *same : hosts_.emplace_back();
      host.function = function;
      host.replicas.emplace_back(&stage, replica);
    }
  }
  return shared;
}

void Scheduler::spawn(std::function<void(Lock&)> body) {
  threads_.emplace_back([self = shared_from_this(), body = std::move(body)] {
    pthread_setname_np(pthread_self(), "headrace-flow");
    const InterruptScope scope([&] { self->check_not_cancelled(); });
    Lock held(self->mutex_);
    body(held);
    --self->live_threads_;
    self->lifecycle_.notify();
  });
  ++live_threads_;
}

void Scheduler::consult_caches(Lock& lock) {
  for (const StageLayout& stage : layout_.stages) {
    const Model* model = stage.own_model();
    if (model == nullptr) continue;
    lock.unlock();
    InterruptScope::sleep([&] { Engine::of(*model).consult_cache(); });
    lock.lock();
  }
}

void Scheduler::start() {
  Lock held = lock();
  start(held);
}

void Scheduler::start(Lock& lock) {
  if (!std::exchange(has_started_, true) && !is_cancelled()) {
    try {
      const size_t shared = plan_threads();
      for (size_t i = 0; i < shared; ++i, ++attending_) spawn([this](Lock& held) { work(held); });
      for (Host& host : hosts_) {
        spawn([this, &host](Lock& held) { serve(held, host); });
        ++hosts_in_setup_;
      }
      spawn([this](Lock& held) { watch(held); });
    } catch (const std::system_error& error) {
      stop(lock);
      fail<Error>("the flow's threads could not start (", error.what(), "); use fewer replicas");
    }
    consult_caches(lock);
  }
  while (hosts_in_setup_ > 0 && !is_cancelled()) sleep(lock, lifecycle_, Time::max());
  if (setup_error_) throw NodeError(*setup_error_);
}

void Scheduler::sleep(Lock& lock, Signal& signal, Time deadline) {
  // The lock is let go around the wrapper, which may wait for an interpreter's own. A change in that
  // gap is counted, and so is not missed.
  const uint64_t seen = signal.changes;
  lock.unlock();
  InterruptScope::sleep([&] {
    if (spin_until(kSpinTime, [&] { return signal.changes != seen; })) return;
    Lock held(mutex_);
    signal.changed.wait_until(held, std::min(deadline, Clock::now() + kLongestNap),
                              [&] { return signal.changes != seen; });
  });
  InterruptScope::poll();
  acquire(lock);
}

void Scheduler::wake_callers() {
  for (Signal* signal : {&room_, &results_, &room_or_results_, &lifecycle_, &parts_sent_}) signal->notify();
  wake_event_loops();
}

void Scheduler::wake_event_loops() {
  for (const auto& weak : wake_once_) {
    if (const auto wake = weak.lock()) (*wake)();
  }
  wake_once_.clear();
}

void Scheduler::notify_once(std::weak_ptr<const std::function<void()>> wake) {
  const Lock held = lock();
  std::erase_if(wake_once_, [](const auto& weak) { return weak.expired(); });
  wake_once_.push_back(std::move(wake));
}

void Scheduler::wake_threads() {
  work_ready_.notify_all();
  watcher_.notify_all();
  for (Host& host : hosts_) host.changed.notify_all();
}

void Scheduler::call_watcher(Time when) {
  if (when >= watch_at_) return;
  watch_at_ = when;
  watcher_.notify_one();
}

void Scheduler::list(Stage& stage) {
  if (!has_object(stage)) {
    if (!std::exchange(stage.is_listed, true)) ready_.push_back(&stage), ++times_listed_;
    return;
  }
  for (Host& host : hosts_) {
    for (const auto& [served, replica] : host.replicas) {
      if (served == &stage && !stage.is_busy[replica]) return host.changed.notify_one();
    }
  }
}

void Scheduler::advance(Time now) {
  if (is_cancelled()) return;
  Network::Changes& changes = network_.settle(now);
  for (Stage* stage : changes.runnable) list(*stage);
  changes.runnable.clear();
  if (changes.has_room) room_.notify();
  if (changes.has_results) results_.notify();
  if (changes.has_room || changes.has_results) room_or_results_.notify(), wake_event_loops();
  if (std::exchange(changes.has_pressing_results, false)) pressing_results_.notify();
  if (changes.sent_parts) parts_sent_.notify();
  changes.has_room = changes.has_results = changes.sent_parts = false;
  call_watcher(std::exchange(changes.earliest_due, Time::max()));

  if (!ready_.empty() && attending_ == 0 && idle_ > 0) {
    --idle_, ++wake_ups_, ++attending_;
    work_ready_.notify_one();
  } else if (!ready_.empty() && quick_turns_ > 0) {
    call_watcher(now + kPatience);
  }
  if (network_.has_closed() && !std::exchange(has_woken_for_end_, true)) wake_threads();
}

Time Scheduler::take_turn(Lock& lock, Stage& stage, size_t replica, bool is_shared_thread, Time now) {
  Turn& turn = network_.begin_turn(stage, replica, now);
  ++turns_taken_;
  turn.is_quick = turn.is_quick && is_shared_thread;
  quick_turns_ += turn.is_quick ? 1 : 0;
  attending_ -= is_shared_thread && !turn.is_quick ? 1 : 0;
  turn.has_many_rows = turn.in.size() > 1 && !stage.layout->batch;
  if (turn.has_many_rows) call_watcher(now + kPatience);
  advance(now);

  lock.unlock();
  stage.replicas[replica]->process(turn, *this);
  turn.in.clear();
  now = Clock::now();
  acquire(lock);

  quick_turns_ -= turn.is_quick ? 1 : 0;
  attending_ += is_shared_thread && !turn.is_quick ? 1 : 0;
  turn.is_quick = false;
  network_.end_turn(turn, now);
  advance(now);
  return now;
}

void Scheduler::work(Lock& lock) {
  bool may_spin = false;
  for (Time now = Clock::now(); !has_ended();) {
    if (ready_.empty() && attending_ == 1 && std::exchange(may_spin, false)) {
      // The last thread awake lingers, since the next message often follows at once.
      const uint64_t seen = times_listed_;
      lock.unlock();
      spin_until(kSpinTime, [&] { return times_listed_ != seen; });
      acquire(lock);
      now = Clock::now();
      continue;
    }
    may_spin = true;
    if (ready_.empty()) {
      --attending_, ++idle_;
      work_ready_.wait(lock, [&] { return wake_ups_ > 0 || has_ended(); });
      --wake_ups_;
      now = Clock::now();
      continue;
    }
    Stage& stage = *ready_.front();
    ready_.pop_front();
    stage.is_listed = false;
    // Whoever listed it may have read the clock later than this thread did.
    if (stage.due != Time::max()) now = Clock::now();
    if (!Network::is_runnable(stage, now)) continue;
    now = take_turn(lock, stage,
                    std::find(stage.is_busy.begin(), stage.is_busy.end(), false) - stage.is_busy.begin(),
                    true, now);
  }
}

void Scheduler::serve(Lock& lock, Host& host) {
  std::shared_ptr<void> object;
  std::optional<NodeError> error;
  lock.unlock();
  try {
    object = host.function != nullptr ? (*host.function->make_object)()
                                      : host.replicas[0].first->layout->placed->make_worker();
  } catch (...) {
    Tag tag;
    fail_tag(tag, *host.replicas[0].first->layout);
    error = tag.details().error;
  }
  lock.lock();
  for (const auto& [stage, replica] : host.replicas) {
    if (!error) stage->replicas[replica] = make_processor(*stage->layout, object.get());
  }
  if (error && !is_cancelled()) {
    setup_error_ = error;
    stop(lock);
  }
  --hosts_in_setup_;
  lifecycle_.notify();

  while (!has_ended()) {
    bool has_worked = false;
    for (const auto& [stage, replica] : host.replicas) {
      const Time now = Clock::now();
      if (has_ended() || !Network::is_runnable(*stage, now)) continue;
      take_turn(lock, *stage, replica, false, now);
      has_worked = true;
    }
    if (!has_worked && !has_ended()) host.changed.wait(lock);
  }
  lock.unlock();
  object.reset();
  lock.lock();
}

void Scheduler::watch(Lock& lock) {
  while (!has_ended()) {
    const Time now = Clock::now();
    if (now < watch_at_) {
      watch_at_ == Time::max() ? watcher_.wait(lock) : void(watcher_.wait_until(lock, Time(watch_at_)));
      continue;
    }
    watch_at_ = Time::max();
    for (Stage& stage : network_.stages()) {
      network_.touch(stage);
      for (const std::unique_ptr<Turn>& turn : stage.turns) {
        const Clock::duration age = now - turn->started;
        if (turn->is_quick && age >= kPatience) turn->is_quick = false, --quick_turns_, --attending_;
        // Rows that are done must not wait behind one that blocks.
        if (turn->has_many_rows && !turn->finished)
          watch_at_ = std::min(watch_at_, now + std::clamp(age / 2, kPatience, kLongestNap));
      }
    }
    advance(now);
  }
}

void Scheduler::send_part(Work& work, Tag tag, std::span<Message> values) {
  auto& turn = static_cast<Turn&>(work);
  Lock held(mutex_, std::defer_lock);
  acquire(held);
  if (2 * turn.sent >= turn.out.size()) turn.out.remove_first(std::exchange(turn.sent, 0));
  std::ranges::move(values, turn.out.add(std::move(tag)).begin());
  turn.complete.store(turn.out.size(), std::memory_order_relaxed);
  network_.touch(*turn.stage);
  advance(Clock::now());
  // A replica that is not the oldest cannot send yet, so it may hold a queue's worth.
  const StageLayout& layout = *turn.stage->layout;
  const size_t allowance = layout.replicas > 1 ? layout.inlets[0].capacity : 0;
  while (!values.empty() && turn.out.size() - turn.sent > allowance && !is_cancelled())
    sleep(held, parts_sent_, Time::max());
  check_not_cancelled();
}

void Scheduler::check_not_cancelled() const {
  if (is_cancelled()) fail<Error>("the flow was cancelled");
}

void Scheduler::cancel() {
  Lock held = lock();
  stop(held);
}

void Scheduler::stop(Lock& lock) {
  cancelled_ = true;
  std::vector<std::vector<Queue::Entry>> abandoned;
  for (Queue& queue : network_.queues()) abandoned.push_back(queue.take_all());
  wake_threads();
  wake_callers();
  lock.unlock();
  abandoned.clear();
  lock.lock();
}

bool Scheduler::is_own_thread() const {
  return std::ranges::count(threads_, std::this_thread::get_id(), &std::thread::get_id) > 0;
}

bool Scheduler::join_threads(Timeout timeout) {
  const Time deadline = deadline_of(Clock::now(), timeout);
  Lock held = lock();
  if (is_own_thread()) return false;
  while (live_threads_ > 0) {
    if (Clock::now() >= deadline) return false;
    sleep(held, lifecycle_, deadline);
  }
  std::vector<std::thread> ended = std::exchange(threads_, {});
  held.unlock();
  // An interpreter's thread takes its lock once more on the way out.
  InterruptScope::sleep([&] { std::ranges::for_each(ended, &std::thread::join); });
  return true;
}

bool Scheduler::is_at_rest() {
  const Time now = Clock::now();
  return std::ranges::none_of(network_.stages(), [&](const Stage& stage) {
    // A generator that waits for room is at rest too.
    const auto is_running = [&](const auto& turn) {
      return !turn->finished && !(stage.layout->generates() && room_in(stage.fanout) <= 0);
    };
    return stage.waits == 0 && (std::ranges::any_of(stage.turns, is_running) || stage.due != Time::max() ||
                                Network::is_runnable(stage, now));
  });
}

std::string Scheduler::describe_jam() {
  const auto edge = [&](const Queue& queue) {
    return join(layout_.describe(queue.inlet().source), " -> ",
                quote(queue.reader() < 0 ? queue.inlet().name : layout_.stages[queue.reader()].name));
  };
  // The full queue furthest downstream holds up all those before it.
  for (auto queue = network_.queues().rbegin(); queue != network_.queues().rend(); ++queue) {
    if (queue->room() > 0) continue;
    if (queue->reader() < 0) return join("the edge ", edge(*queue), " is full and waits to be fetched");
    const std::vector<Queue*>& partners = network_.stages()[queue->reader()].join.queues();
    const auto empty = std::ranges::find_if(partners, &Queue::empty);
    return join("the edge ", edge(*queue), " is full",
                empty != partners.end() ? join(" and waits for ", edge(**empty)) : "");
  }
  return "";
}

void Scheduler::fail_to_wait(std::string_view what, std::chrono::duration<double> timeout) {
  const std::string jam = describe_jam();
  fail<TimeoutError>(what, " within ", timeout.count(), " s", jam.empty() ? "" : ": ", jam);
}

FlowStats Scheduler::stats() {
  const Lock held = lock();
  FlowStats stats;
  for (const Stage& stage : network_.stages()) {
    if (!stage.layout->is_users()) continue;
    FlowStats::Node& counts = stats.nodes[stage.layout->name] = stage.counts;
    if (const Model* model = stage.layout->own_model())
      counts.cache = Engine::of(*model).compiler().cache_state();
    if (stage.layout->placed) stage.layout->placed->ledger->add_to(stats, stage.layout->name);
    for (const Queue* queue : stage.join.queues()) {
      // What a node's own window refused is the node's failure, not something that it skipped.
      const int writer = queue->inlet().source.stage;
      if (writer < 0 || layout_.stages[writer].name != stage.layout->name || queue->inlet().source.port > 0)
        continue;
      const int64_t refused = std::min(network_.stages()[writer].counts.failed, counts.skipped);
      counts.failed += refused, counts.skipped -= refused;
    }
  }
  for (Queue& queue : network_.queues()) {
    queue.tick(Clock::now());
    stats.queues[queue.inlet().name] = queue.stats();
  }
  return stats;
}

}  // namespace hr::flow
