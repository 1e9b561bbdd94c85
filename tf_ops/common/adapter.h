// Base classes and input validation for the TensorFlow adapters. Kernels must not include this file.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>

#include "common/thread_pool.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace randla {

namespace tf = tensorflow;

// One invocation of an op. It provides validated access to the tensors, and implements ThreadPool on the intra-op
// threads of TensorFlow. A failed validation throws std::invalid_argument, which run_with_error_handling converts to an
// op status.
class OpCall : public ThreadPool {
 public:
  static constexpr int64_t kAnySize = -1;

  explicit OpCall(tf::OpKernelContext* context)
      : context_(context), worker_threads_(context->device()->tensorflow_cpu_worker_threads()) {}

  // Throws std::invalid_argument with `message` unless `condition` is true.
  static void check_argument(bool condition, const std::string& message) {
    if (!condition) {
      throw std::invalid_argument(message);
    }
  }

  // Returns input `index`. Throws unless it has `expected_shape`, in which kAnySize matches any size.
  const tf::Tensor& get_input(int index, const char* name, std::initializer_list<int64_t> expected_shape) const {
    const tf::Tensor& tensor = context_->input(index);
    bool has_expected_shape = tensor.dims() == static_cast<int>(expected_shape.size());
    int axis = 0;
    for (int64_t size : expected_shape) {
      has_expected_shape = has_expected_shape && (size == kAnySize || tensor.dim_size(axis) == size);
      ++axis;
    }
    if (!has_expected_shape) {
      throw std::invalid_argument(std::string(name) + " has shape " + tensor.shape().DebugString() + ", expected " +
                                  tf::PartialTensorShape(expected_shape).DebugString());
    }
    return tensor;
  }

  // Returns the int32 input `index`. Throws unless it has `expected_shape` and every value is in [0, limit).
  const tf::Tensor& get_index_input(int index, const char* name, std::initializer_list<int64_t> expected_shape,
                                    int64_t limit) const {
    const tf::Tensor& tensor = get_input(index, name, expected_shape);
    const int32_t* values = tensor.flat<int32_t>().data();
    std::atomic<bool> is_in_range{true};
    parallel_for_ranges(tensor.NumElements(), 1 << 17, [&](Range range) {
      if (has_index_out_of_range(values + range.begin, range.size(), std::min<int64_t>(limit, INT32_MAX) - 1)) {
        is_in_range = false;
      }
    });
    if (!is_in_range) {
      throw std::invalid_argument(std::string(name) + " holds an index out of range [0, " + std::to_string(limit) +
                                  ")");
    }
    return tensor;
  }

  // These two accessors do not validate. Precondition: input `index` has been validated.
  const tf::TensorShape& get_input_shape(int index) const { return context_->input(index).shape(); }
  const float* get_float_input(int index) const { return context_->input(index).flat<float>().data(); }

  // Allocates the uninitialized output `index`. Throws std::bad_alloc on failure.
  template <class T>
  T* allocate_output(int index, const tf::TensorShape& shape) const {
    tf::Tensor* tensor = nullptr;
    if (!context_->allocate_output(index, shape, &tensor).ok()) {
      throw std::bad_alloc();
    }
    T* const data = tensor->flat<T>().data();
    advise_huge_pages(data, tensor->TotalBytes());
    return data;
  }

  // Returns output `index` with the shape of input `input_index`. It reuses the buffer of that input if the buffer has
  // no other reference.
  float* forward_input_or_allocate_output(int index, int input_index) const {
    tf::Tensor* tensor = nullptr;
    if (context_->forward_input_to_output_with_shape(input_index, index, get_input_shape(input_index), &tensor)) {
      return tensor->flat<float>().data();
    }
    return allocate_output<float>(index, get_input_shape(input_index));
  }

  int get_thread_count() const override { return worker_threads_->num_threads; }

  // The calling thread also runs tasks, and waits only for tasks that have started. A pool thread that is scheduled
  // late finds no pending task and returns.
  void parallel_for(int64_t task_count, const std::function<void(int64_t)>& task) const override {
    struct Progress {
      std::atomic<int64_t> next_task_index{0};
      std::atomic<int64_t> completed_count{0};
      std::atomic<bool> is_out_of_memory{false};
    };
    const auto progress = std::make_shared<Progress>();
    const auto run_pending_tasks = [progress, task_count, &task] {
      for (int64_t index = progress->next_task_index++; index < task_count; index = progress->next_task_index++) {
        try {
          task(index);
        } catch (const std::bad_alloc&) {
          progress->is_out_of_memory = true;
        }
        ++progress->completed_count;
      }
    };
    for (int64_t thread_index = 1; thread_index < std::min<int64_t>(task_count, get_thread_count()); ++thread_index) {
      worker_threads_->workers->Schedule(run_pending_tasks);
    }
    run_pending_tasks();
    while (progress->completed_count < task_count) {
      std::this_thread::yield();
    }
    if (progress->is_out_of_memory) {
      throw std::bad_alloc();
    }
  }

 private:
  std::shared_ptr<void> allocate_bytes(size_t byte_count) const override {
    tf::Allocator* const allocator = context_->get_allocator({});
    void* const data = allocator->AllocateRaw(tf::Allocator::kAllocatorAlignment, byte_count + 1);
    if (!data) {
      throw std::bad_alloc();
    }
    advise_huge_pages(data, byte_count);
    return {data, [allocator](void* data) { allocator->DeallocateRaw(data); }};
  }

  // Requests transparent huge pages, which reduce the TLB misses of gather operations.
  static void advise_huge_pages(void* data, size_t byte_count) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHugePageSize = 1 << 21;
    const uintptr_t address = reinterpret_cast<uintptr_t>(data);
    const uintptr_t aligned_begin = (address + kHugePageSize - 1) & -kHugePageSize;
    const uintptr_t aligned_end = (address + byte_count) & -kHugePageSize;
    if (aligned_end > aligned_begin) {
      madvise(reinterpret_cast<void*>(aligned_begin), aligned_end - aligned_begin, MADV_HUGEPAGE);
    }
#endif
  }

  // For a value outside [0, max_index], either the value or `max_index - value` has its sign bit set. This form
  // vectorizes with the baseline instruction set.
  __attribute__((optimize("O3"))) static bool has_index_out_of_range(const int32_t* values, int64_t count,
                                                                     uint32_t max_index) {
    uint32_t sign_bits = 0;
    for (int64_t i = 0; i < count; ++i) {
      sign_bits |= uint32_t(values[i]) | (max_index - uint32_t(values[i]));
    }
    return sign_bits >> 31;
  }

  tf::OpKernelContext* context_;
  const tf::DeviceBase::CpuWorkerThreads* worker_threads_;
};

// Calls `body`, and converts std::invalid_argument and std::bad_alloc to the error status of the op.
template <class Body>
void run_with_error_handling(tf::OpKernelContext* context, const Body& body) {
  try {
    body();
  } catch (const std::invalid_argument& error) {
    context->SetStatus(absl::InvalidArgumentError(error.what()));
  } catch (const std::bad_alloc&) {
    context->SetStatus(absl::ResourceExhaustedError("out of memory"));
  }
}

// The base class of the CPU op kernels.
class CpuOp : public tf::OpKernel {
 public:
  using tf::OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) final {
    run_with_error_handling(context, [&] { compute_outputs(OpCall(context)); });
  }

 protected:
  virtual void compute_outputs(const OpCall& call) const = 0;
};

// Returns a pointer to the elements of `tensor`.
template <class T = float>
const T* get_data(const tf::Tensor& tensor) {
  return tensor.flat<T>().data();
}

}  // namespace randla
