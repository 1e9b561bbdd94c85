// The entry points of the network kernels. Arrays are contiguous and row-major. The reference implementations in
// randla_ssl/ops specify the results. A name `dv` is the gradient of the loss with respect to `v`, and has the shape of
// `v`.
//
// All entry points share these preconditions, which the adapter in ops.cc validates: arrays are not empty and have the
// documented shapes, indices are in range, k <= kMaxNeighbors, and `slope` is in (0, 1]. In the complexities, n is
// batch_size * point_count.
#pragma once

#include <cstdint>

#include "common/thread_pool.h"

namespace randla {

constexpr int kMaxNeighbors = 64;
constexpr int kEncodingWidth = 7;  // (distance, center - neighbor, center)

// The arguments of y = leaky_relu((x @ kernel) * scale + bias + addend[addend_indices]).
struct DenseArgs {
  int64_t batch_size;
  int64_t point_count;
  int64_t input_width;
  int64_t output_width;
  const float* x;       // (batch_size, point_count, input_width)
  const float* kernel;  // (input_width, output_width)
  float slope;
  int64_t addend_point_count;
  // (batch_size, point_count) indices into the points of the addend, or null for the identity mapping.
  const int32_t* addend_indices;
};

// Writes `y` (batch_size, point_count, output_width). `scale` and `addend` may be null.
//
// Precondition: addend_point_count equals point_count if there is an addend and no addend_indices.
// Complexity: O(n input_width output_width).
void dense(const ThreadPool& thread_pool, const DenseArgs& args, const float* scale, const float* bias,
           const float* addend, float* y);

// Computes the gradients of `dense` with a null scale. `dx`, `dbias` and `daddend` may be null.
//
// Precondition: `y` is the output of the forward pass, unless `slope` is 1, in which case it is not read.
// Complexity: O(n input_width output_width).
void compute_dense_gradient(const ThreadPool& thread_pool, const DenseArgs& args, const float* y, const float* dy,
                            float* dx, float* dkernel, float* dbias, float* daddend);

// The arguments of y = leaky_relu((x - mean) / sqrt(variance + epsilon) * gamma + beta + residual), where mean and
// variance are the statistics of x.
struct BatchNormArgs {
  int64_t row_count;
  int64_t width;
  const float* x;         // (row_count, width)
  const float* gamma;     // (width)
  const float* beta;      // (width)
  const float* residual;  // (row_count, width), or null
  float epsilon;
  float slope;
};

// Writes `y` (row_count, width), and the `mean` and the biased `variance` (width) of x.
//
// Precondition: variance + epsilon is positive in every channel.
// Complexity: O(row_count width), in two passes.
void batch_norm(const ThreadPool& thread_pool, const BatchNormArgs& args, float* y, float* mean, float* variance);

// Computes the gradients of `batch_norm`. `dx` may alias `dy`, and `dresidual` may be null.
//
// Precondition: `mean` and `variance` are the outputs of the forward pass.
// Complexity: O(row_count width), in two passes.
void compute_batch_norm_gradient(const ThreadPool& thread_pool, const BatchNormArgs& args, const float* mean,
                                 const float* variance, const float* dy, float* dx, float* dgamma, float* dbeta,
                                 float* dresidual);

struct BatchedNeighborGraph {
  int64_t batch_size;
  int64_t point_count;
  int64_t k;
  const int32_t* neighbors;  // (batch_size, point_count, k)
  int64_t get_row_count() const { return batch_size * point_count; }
};

// The arguments of the per-channel maximum of x over the neighbors of each sampled point.
struct MaxPoolArgs {
  BatchedNeighborGraph graph;
  int64_t sampled_count;
  int64_t width;
  const int32_t* sampled_indices;  // (batch_size, sampled_count)
  const float* x;                  // (batch_size, point_count, width)
};

// Writes `y` (batch_size, sampled_count, width).
//
// Precondition: every sampled index is in [0, point_count).
// Complexity: O(batch_size sampled_count k width).
void max_pool(const ThreadPool& thread_pool, const MaxPoolArgs& args, float* y);

// Computes the gradient of `max_pool`. Neighbors that tie for the maximum receive equal fractions of it.
//
// Precondition: `y` is the output of the forward pass.
// Complexity: O((batch_size sampled_count k + n) width).
void compute_max_pool_gradient(const ThreadPool& thread_pool, const MaxPoolArgs& args, const float* y, const float* dy,
                               float* dx);

// The arguments of the position features: the relative position encoding of each edge, followed by `layer_count` (0 to
// 2) dense layers with a leaky ReLU.
struct PositionEncodingArgs {
  BatchedNeighborGraph graph;
  const float* xyz;  // (batch_size, point_count, 3)
  int layer_count;
  const float* layers[2];  // (input_width + 1, width); the last row is the bias
  int64_t width;           // kEncodingWidth if layer_count is 0
  float slope;
  int64_t get_layer_size(int layer) const { return ((layer ? width : kEncodingWidth) + 1) * width; }
};

// Writes the `mean` (width) and the biased `covariance` (width, width) of the position features over all edges.
//
// Precondition: 0 <= layer_count <= 2.
// Complexity: O(n k width^2) time. The features are never stored for all edges at once.
void compute_position_moments(const ThreadPool& thread_pool, const PositionEncodingArgs& args, float* mean,
                              float* covariance);

// Computes the gradient of each layer. The gradient of any function of the moments with respect to the features is an
// affine function of the features. `affine` (width + 1, width) is that function, with the bias in its last row.
//
// Precondition: 1 <= layer_count <= 2.
// Complexity: O(n k width^2).
void compute_position_moments_gradient(const ThreadPool& thread_pool, const PositionEncodingArgs& args,
                                       const float* affine, float* const* dlayers);

// The arguments of attentive pooling: the softmax-weighted sum of the concatenation [neighbor features, position
// features] over the neighbors of each point.
struct AttentivePoolArgs {
  PositionEncodingArgs encoding;
  const float* features;        // (batch_size, point_count, width)
  const float* feature_scores;  // (batch_size, point_count, 2 * width): the feature term of the scores
  const float* score_kernel;    // (width, 2 * width): maps position features to their term of the scores
};

// Writes `y` (batch_size, point_count, 2 * width).
//
// Precondition: 1 <= layer_count <= 2.
// Complexity: O(n k width^2) time. No per-edge array is stored for all edges at once.
void attentive_pool(const ThreadPool& thread_pool, const AttentivePoolArgs& args, float* y);

// Computes the gradients of `attentive_pool`. It recomputes the position features and the softmax.
//
// Precondition: 1 <= layer_count <= 2; `y` is the output of the forward pass.
// Complexity: O(n k width^2).
void compute_attentive_pool_gradient(const ThreadPool& thread_pool, const AttentivePoolArgs& args, const float* y,
                                     const float* dy, float* dfeatures, float* dfeature_scores, float* dscore_kernel,
                                     float* const* dlayers);

}  // namespace randla
