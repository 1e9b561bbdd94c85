// The interface through which a kernel uses the threads and the allocator of its caller.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

namespace randla {

// The half-open index interval [begin, end).
struct Range {
  int64_t begin;
  int64_t end;
  int64_t size() const { return end - begin; }
};

// Returns chunk `index` of a partition of [0, size) into `chunk_count` contiguous chunks of nearly equal size.
inline Range get_chunk_range(int64_t size, int64_t chunk_count, int64_t index) {
  return {size * index / chunk_count, size * (index + 1) / chunk_count};
}

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int get_thread_count() const = 0;
  // Calls task(0) .. task(task_count - 1) in any order on any thread, and blocks until all have returned.
  // Precondition: `task` does not call parallel_for on the same pool.
  virtual void parallel_for(int64_t task_count, const std::function<void(int64_t)>& task) const = 0;

  // Returns the number of chunks for `size` items: at most 4 per thread, for load balancing, and at most `size /
  // grain_size`. The result does not depend on timing, so per-chunk reductions are deterministic.
  int64_t get_chunk_count(int64_t size, int64_t grain_size) const {
    return std::clamp<int64_t>(size / std::max<int64_t>(grain_size, 1), 1, 4 * get_thread_count());
  }

  // Calls task(range) in parallel for each chunk of [0, size).
  template <class Task>
  void parallel_for_ranges(int64_t size, int64_t grain_size, const Task& task) const {
    const int64_t task_count = get_chunk_count(size, grain_size);
    parallel_for(task_count, [&](int64_t index) { task(get_chunk_range(size, task_count, index)); });
  }

  // Allocates `size` uninitialized values of a trivial type. The allocator of the caller reuses memory, which avoids
  // the page faults of a new system allocation.
  template <class T>
  std::shared_ptr<T[]> allocate_array(int64_t size) const {
    return std::static_pointer_cast<T[]>(allocate_bytes(size * sizeof(T)));
  }

 protected:
  virtual std::shared_ptr<void> allocate_bytes(size_t byte_count) const {
    return std::shared_ptr<char[]>(new char[byte_count]);
  }
};

// Runs all tasks on the calling thread. A task uses it to run a nested kernel on its own chunk.
class SerialThreadPool : public ThreadPool {
 public:
  int get_thread_count() const override { return 1; }
  void parallel_for(int64_t task_count, const std::function<void(int64_t)>& task) const override {
    for (int64_t index = 0; index < task_count; ++index) {
      task(index);
    }
  }
};

}  // namespace randla
