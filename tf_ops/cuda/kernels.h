// The C interface of the CUDA kernels, used by ops.cc and benchmarks/cuda/kernels.py. Each function computes the same
// result as the CPU kernel of the same name, on arrays in device memory that are aligned to 16 bytes. It enqueues its
// work on the stream, and returns null or an error message. An out-of-range index is clamped, because reporting it
// would synchronize the stream.
#pragma once

#include <cstddef>
#include <cstdint>

namespace randla::cuda {

struct LaunchContext {
  void* stream;
  // Returns device memory that stays valid for the work that this call enqueues.
  void* (*allocate)(void* allocator, size_t byte_count);
  void* allocator;
  bool allow_tf32;  // Whether matrix products may round their operands to TF32 and use tensor cores.
};

struct Graph {
  int batch_size, point_count, k;
  const int32_t* neighbors;  // [batch_size, point_count, k]
};

struct MaxPool {
  Graph graph;  // k <= 64
  int sample_count, width;
  const int32_t* sampled_indices;  // [batch_size, sample_count]
  const float* x;                  // [batch_size, point_count, width]
};

struct Positions {
  Graph graph;       // k <= 16
  const float* xyz;  // [batch_size, point_count, 3]
  int depth;
  int width;                  // 7 at depth 0, otherwise a multiple of 4 from 8 to 256
  const float* first_layer;   // [8, width]
  const float* second_layer;  // [width + 1, width]
  float slope;
};

struct Pooling {
  Positions positions;
  const float* features;        // [batch_size, point_count, width]
  const float* feature_scores;  // [batch_size, point_count, 2 width]
  const float* score_kernel;    // [width, 2 width]
};

struct BatchNorm {
  int row_count, width;
  const float* x;             // [row_count, width]
  const float *gamma, *beta;  // [width]
  const float* residual;      // [row_count, width], or null
  float epsilon, slope;
};

#pragma GCC visibility push(default)
extern "C" {
// Synchronizes the stream once, to validate the coordinates.
const char* randla_knn(const LaunchContext&, const float* support, const float* queries, int batch_size,
                       int support_count, int query_count, int k, int32_t* neighbors);

const char* randla_max_pool(const LaunchContext&, const MaxPool&, float* y);
const char* randla_max_pool_grad(const LaunchContext&, const MaxPool&, const float* y, const float* dy, float* dx);

const char* randla_position_moments(const LaunchContext&, const Positions&, float* mean, float* covariance);
const char* randla_position_moments_grad(const LaunchContext&, const Positions&, const float* affine,
                                         float* dfirst_layer, float* dsecond_layer);

const char* randla_attentive_pool(const LaunchContext&, const Pooling&, float* y);
const char* randla_attentive_pool_grad(const LaunchContext&, const Pooling&, const float* y, const float* dy,
                                       float* dfirst_layer, float* dsecond_layer, float* dfeatures,
                                       float* dfeature_scores, float* dscore_kernel);

const char* randla_batch_norm(const LaunchContext&, const BatchNorm&, float* y, float* mean, float* variance);
const char* randla_batch_norm_grad(const LaunchContext&, const BatchNorm&, const float* mean, const float* variance,
                                   const float* dy, float* dx, float* dgamma, float* dbeta, float* dresidual);
}
#pragma GCC visibility pop

}  // namespace randla::cuda
