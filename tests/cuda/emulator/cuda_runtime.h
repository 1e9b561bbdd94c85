// Replaces CUDA's header of this name, so that the .cu sources compile as C++ and run on the CPU.
// It models what a kernel's logic relies on. It says nothing about speed or the GPU's memory model.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum { cudaMemcpyDeviceToHost, cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaDeviceAttr {
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrMultiProcessorCount,
};
using cudaStream_t = void*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {
int get_attribute(cudaDeviceAttr attribute);
void set_max_shared_bytes(const void* kernel, int bytes);
void run_kernel(const cudaLaunchConfig_t& config, const void* kernel, const std::function<void()>& thread);
void set_error(const char* message);
// Waits for the whole warp, and returns the value that each of its lanes passed.
const uint64_t* exchange_values(uint64_t value);
// The instruction mma.m16n8k8 on TF32. `operands` are this lane's a0 to a3, b0 and b1.
void multiply_add_tf32(const std::array<float, 6>& operands, const std::array<float*, 4>& accumulators);

inline int get_lane() { return threadIdx.x % 32; }

template <class To, class From>
To cast_bits(From from) {
  To to{};
  std::memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}
}  // namespace emulator

template <class... Parameters, class... Arguments>
void cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                        const Arguments&... arguments) {
  emulator::run_kernel(*config, reinterpret_cast<const void*>(kernel), [&] { kernel(arguments...); });
}
template <class Kernel>
void cudaFuncSetAttribute(Kernel kernel, int, int bytes) {
  emulator::set_max_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
}
inline void cudaGetDevice(int*) {}
inline void cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = emulator::get_attribute(attribute);
}
inline void cudaMemsetAsync(void* destination, int value, size_t bytes, cudaStream_t) {
  std::memset(destination, value, bytes);
}
inline void cudaMemcpyAsync(void* destination, const void* source, size_t bytes, int, cudaStream_t) {
  std::memcpy(destination, source, bytes);
}
inline void cudaStreamSynchronize(cudaStream_t) {}
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t);

void __syncthreads();

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return emulator::cast_bits<T>(emulator::exchange_values(emulator::cast_bits<uint64_t>(value))[lane % 32]);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, emulator::get_lane() ^ step);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, emulator::get_lane() - (emulator::get_lane() < step ? 0 : step));
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint64_t* votes = emulator::exchange_values(vote);
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= votes[lane] << lane;
  return result;
}

template <class T>
void atomicAdd(T* destination, T value) {
  *destination += value;
}
inline void atomicMax(unsigned* destination, unsigned value) { *destination = std::max(*destination, value); }

inline float4 __ldg(const float4* source) {
  if (reinterpret_cast<uintptr_t>(source) % 16) emulator::set_error("misaligned address");
  return *source;
}

using std::max;
using std::min;
// The C library declares some of these names for itself.
#define __expf expf
#define __fdividef(a, b) ((a) / (b))
#define __fadd_rn(a, b) ((a) + (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __fmaf_rn std::fmaf
#define __float_as_uint emulator::cast_bits<unsigned>
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
#define __popcll __builtin_popcountll
