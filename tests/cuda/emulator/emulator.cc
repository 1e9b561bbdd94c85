// Runs a block's threads as fibers. Each warp runs alone until a barrier stops it, and odd blocks take their threads
// in reverse, so a missing barrier reads stale values. Shared memory starts as NaN, and is watched for overruns.
#undef _FORTIFY_SOURCE  // It forbids a longjmp between stacks.
#include <setjmp.h>
#include <ucontext.h>

#include <map>
#include <mutex>
#include <utility>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace randla::cuda {
float4 shared_memory[256 * 1024 / sizeof(float4)];
}

namespace emulator {
namespace {

int shared_limit = 227 * 1024;
int compute_capability_major = 9;
bool has_stream = true;
const char* injected_error = nullptr;

enum class Stop { kDone, kBarrier, kExchange };

struct Fiber {
  jmp_buf resume;
  Stop stop;
  bool started;
  char stack[64 * 1024];
};

Fiber fibers[1024];
jmp_buf scheduler;
const std::function<void()>* body;
uint64_t pending_values[32], exchanged_values[32];
std::map<const void*, size_t> max_shared_bytes;
thread_local const char *error, *last_error;

// swapcontext makes a system call each time; these jumps do not.
void suspend_fiber(Stop stop) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stop = stop;
  if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

Stop resume_fiber(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return fibers[threadIdx.x].stop;
  Fiber& fiber = fibers[thread];
  if (std::exchange(fiber.started, true)) _longjmp(fiber.resume, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  makecontext(&context, [] { for (;; suspend_fiber(Stop::kDone)) (*body)(); }, 0);
  setcontext(&context);
  __builtin_unreachable();
}

// Calls `step` on each of `count` members, which must all stop for the same reason.
template <class Step>
Stop run_in_lockstep(unsigned count, const Step& step) {
  Stop stop = Stop::kDone;
  for (unsigned i = 0; i < count && !error; ++i) {
    const Stop member_stop = step(blockIdx.x % 2 ? count - 1 - i : i);
    if (i && member_stop != stop) set_error("threads diverged at a barrier or a shuffle");
    stop = member_stop;
  }
  return error ? Stop::kDone : stop;
}

Stop run_warp(unsigned warp) {
  for (;; std::memcpy(exchanged_values, pending_values, sizeof pending_values)) {
    const Stop stop = run_in_lockstep(32, [=](unsigned lane) { return resume_fiber(32 * warp + lane); });
    if (stop != Stop::kExchange) return stop;
  }
}

}  // namespace

void set_error(const char* message) { error = message; }

int get_attribute(cudaDeviceAttr attribute) {
  if (attribute == cudaDevAttrMultiProcessorCount) return 2;
  return attribute == cudaDevAttrComputeCapabilityMajor ? compute_capability_major : shared_limit;
}

void set_max_shared_bytes(const void* kernel, int bytes) { max_shared_bytes[kernel] = std::min(bytes, shared_limit); }

const uint64_t* exchange_values(uint64_t value) {
  pending_values[get_lane()] = value;
  suspend_fiber(Stop::kExchange);
  return exchanged_values;
}

void multiply_add_tf32(const std::array<float, 6>& operands, const std::array<float*, 4>& accumulators) {
  // Two sets alternate, so that a lane can store its next operands while later lanes still read these.
  static float operand_sets[2][32][6];
  static int set_index;
  const int lane = get_lane();
  auto& warp_operands = operand_sets[set_index];
  for (int i = 0; i < 6; ++i) warp_operands[lane][i] = cast_bits<float>(cast_bits<uint32_t>(operands[i]) & ~0x1fffu);
  const int next_set_index = 1 - set_index;
  suspend_fiber(Stop::kExchange);
  set_index = next_set_index;
  if (compute_capability_major < 8) set_error("illegal instruction");
  for (int i = 0; i < 4; ++i) {
    const int column = lane % 4 * 2 + i % 2;
    for (int k = 0; k < 8; ++k) {
      const float a = warp_operands[lane / 4 * 4 + k % 4][k / 4 * 2 + i / 2];
      const float b = warp_operands[4 * column + k % 4][4 + k / 4];
      *accumulators[i] += a * b;
    }
  }
}

void run_kernel(const cudaLaunchConfig_t& config, const void* kernel, const std::function<void()>& thread) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const size_t bytes = config.dynamicSmemBytes;
  const size_t guard_bytes = 4096;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  body = &thread;
  if (injected_error) set_error(injected_error);
  if (!gridDim.x || !blockDim.x || blockDim.x % 32 || blockDim.x > 1024) set_error("invalid configuration");
  const size_t max_bytes = max_shared_bytes.count(kernel) ? max_shared_bytes[kernel] : 48 * 1024;
  if (bytes > max_bytes) set_error("too much shared memory");
  char* const shared = reinterpret_cast<char*>(randla::cuda::shared_memory);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x && !error; ++blockIdx.x) {
    std::memset(shared, 0xff, bytes + guard_bytes);
    while (run_in_lockstep(blockDim.x / 32, run_warp) == Stop::kBarrier) continue;
    const size_t intact_bytes = std::count(shared + bytes, shared + bytes + guard_bytes, char(0xff));
    if (intact_bytes != guard_bytes) set_error("shared memory overrun");
  }
  if (error) std::for_each(fibers, std::end(fibers), [](Fiber& fiber) { fiber.started = false; });
}

}  // namespace emulator

void __syncthreads() { emulator::suspend_fiber(emulator::Stop::kBarrier); }

cudaError_t cudaGetLastError() {
  emulator::last_error = std::exchange(emulator::error, nullptr);
  return emulator::last_error ? cudaErrorLaunchFailure : cudaSuccess;
}
const char* cudaGetErrorString(cudaError_t) { return emulator::last_error; }

extern "C" bool randla_emulator_has_stream() { return emulator::has_stream; }
extern "C" void remove_stream() { emulator::has_stream = false; }
extern "C" void set_shared_limit(int bytes) { emulator::shared_limit = bytes; }
extern "C" void set_compute_capability_major(int major) { emulator::compute_capability_major = major; }
extern "C" void inject_error(const char* message) { emulator::injected_error = message; }
