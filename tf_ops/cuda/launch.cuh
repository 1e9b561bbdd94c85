// Kernel launches and temporary memory. Nothing uses <<< >>>, so that tests/cuda can compile these sources as C++.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels.h"

#define RANDLA_DEVICE __device__ __forceinline__
#define RANDLA_UNROLL(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

namespace randla::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kFullMask = ~0u;

extern __shared__ float4 shared_memory[];

__host__ RANDLA_DEVICE int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

RANDLA_DEVICE int64_t get_thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// As unsigned, a negative index is larger than any size.
RANDLA_DEVICE int clamp_index(int32_t index, int size) { return min(unsigned(index), unsigned(size - 1)); }

// `kSize` adjacent floats that are loaded or stored with one instruction.
template <int kSize>
struct alignas(kSize * sizeof(float)) Vector {
  float values[kSize];

  RANDLA_DEVICE float& operator[](int i) { return values[i]; }
  RANDLA_DEVICE float operator[](int i) const { return values[i]; }
};
using Vector4 = Vector<4>;

// Reads global memory that the kernel does not write.
template <int kSize = 4>
RANDLA_DEVICE Vector<kSize> load_vector(const float* source) {
  if constexpr (kSize == 4) {
    const float4 value = __ldg(reinterpret_cast<const float4*>(source));
    return {{value.x, value.y, value.z, value.w}};
  } else {
    return {{*source}};
  }
}

template <int kSize>
RANDLA_DEVICE void store_vector(float* destination, const Vector<kSize>& value) {
  *reinterpret_cast<Vector<kSize>*>(destination) = value;
}

template <class T>
RANDLA_DEVICE void add_atomically(T* destination, const Vector4& value) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
  if constexpr (sizeof(T) == sizeof(float)) {
    atomicAdd(reinterpret_cast<float4*>(destination), make_float4(value[0], value[1], value[2], value[3]));
  } else
#endif
    RANDLA_UNROLL(c, 4) atomicAdd(destination + c, T(value[c]));
}

struct Grid {
  int64_t block_count;
  int block_size;
  size_t shared_bytes;
};

// Returns a grid of at least `thread_count` threads.
inline Grid make_grid(int64_t thread_count) { return {divide_up(thread_count, 256), 256, 0}; }

inline int get_device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

template <class... Parameters, class... Arguments>
void launch_kernel(const LaunchContext& context, const Grid& grid, void (*kernel)(Parameters...),
                   const Arguments&... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = {unsigned(grid.block_count), 1, 1};
  config.blockDim = {unsigned(grid.block_size), 1, 1};
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = cudaStream_t(context.stream);
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class T>
T* allocate_temporary(const LaunchContext& context, int64_t count) {
  return static_cast<T*>(context.allocate(context.allocator, count * sizeof(T)));
}

template <class T>
T* fill_zeros(const LaunchContext& context, T* values, int64_t count) {
  cudaMemsetAsync(values, 0, count * sizeof(T), cudaStream_t(context.stream));
  return values;
}

template <class T>
T* allocate_zeros(const LaunchContext& context, int64_t count) {
  return fill_zeros(context, allocate_temporary<T>(context, count), count);
}

// Returns the message of the last CUDA error on this thread, or null.
inline const char* get_last_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace randla::cuda
