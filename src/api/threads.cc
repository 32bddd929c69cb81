#include "api/threads.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "api/errors.h"

namespace selfgate {
namespace {

// Waking a sleeping thread takes about as long as this many elements do.
constexpr int64_t kElementsPerOwnThread = 1 << 17;
// A framework's threads usually spin between calls.
constexpr int64_t kElementsForCallersThreads = 1 << 15;

int InitialThreads() {
  const char* setting = std::getenv("SELFGATE_NUM_THREADS");
  long count = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
#ifdef __linux__
  cpu_set_t allowed;
  if (count < 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
  if (count < 1) count = std::thread::hardware_concurrency();
  return static_cast<int>(std::clamp<long>(count, 1, kMostThreads));
}

std::atomic<int>& ThreadLimit() {
  static std::atomic<int> limit{InitialThreads()};
  return limit;
}

struct Job {
  selfgate_task task;
  void* data;
  int64_t count;
  int64_t chunk;
  int vacancies;
  std::atomic<int64_t> next{0};
  std::atomic<int> helping{0};

  void Drain() {
    for (int64_t first; (first = next.fetch_add(chunk)) < count;) {
      task(first, std::min(first + chunk, count), data);
    }
  }
};

// The caller works too, so a job finishes even if no helper ever joins it.
class Pool {
 public:
  void Run(Job& job) {
    // A second caller works alone, rather than wait or oversubscribe.
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return job.Drain();
    Hire(job.vacancies);
    Post(&job);
    wake_.notify_all();
    job.Drain();
    Post(nullptr);
    while (job.helping.load() != 0) std::this_thread::yield();
  }

 private:
  void Hire(int count) {
    try {
      for (; helpers_ < count; ++helpers_) std::thread([this] { Help(); }).detach();
    } catch (const std::system_error&) {
      // The process is at its thread limit. The threads that exist will do.
    }
  }

  void Post(Job* job) {
    const std::lock_guard lock(mutex_);
    job_ = job;
  }

  [[noreturn]] void Help() {
    for (;;) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return job_ != nullptr && job_->vacancies > 0; });
      Job& job = *job_;
      --job.vacancies;
      ++job.helping;
      lock.unlock();
      job.Drain();
      --job.helping;
    }
  }

  std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Job* job_ = nullptr;
  int helpers_ = 0;
};

// Never destroyed, as its threads outlive main. A forked child has none of them, and starts anew.
Pool& ThePool() {
  static Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&ThePool()) Pool; });
    return new Pool;
  }();
  return *pool;
}

}  // namespace

int NumThreads() { return ThreadLimit().load(); }

void SetNumThreads(int count) {
  if (count < 1 || count > kMostThreads) {
    Fail(SELFGATE_BAD_ARGUMENT, "the thread count is ", count, "; expected 1 to ", kMostThreads);
  }
  ThreadLimit().store(count);
}

void RunBlocks(const Context& context, int64_t count, int64_t elements, selfgate_task task,
               void* task_data) {
  if (context.parallel_for != nullptr) {
    if (elements < kElementsForCallersThreads) return task(0, count, task_data);
    return context.parallel_for(count, task, task_data, context.user);
  }
  const auto threads = std::min<int64_t>({NumThreads(), count, elements / kElementsPerOwnThread});
  if (threads < 2) return task(0, count, task_data);
  constexpr int kChunksPerThread = 8;  // Evens out a helper's late start.
  Job job{task, task_data, count, std::max<int64_t>(1, count / (threads * kChunksPerThread)),
          static_cast<int>(threads - 1)};
  ThePool().Run(job);
}

}  // namespace selfgate
