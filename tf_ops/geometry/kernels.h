// The entry points of the geometry kernels. Arrays are contiguous and row-major. The adapter in ops.cc validates shapes
// and indices before each call. The reference implementations in randla_ssl/ops specify the results.
//
// In the complexities, n is the number of points and k is the number of neighbors per point. Coordinates are "valid" if
// validate_coordinates accepts them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "common/thread_pool.h"

namespace randla {

// Throws std::invalid_argument unless every value is finite with a magnitude of at most 1e18, so that squared distances
// do not overflow.
//
// Precondition: `values` has `count` elements.
// Complexity: O(count).
void validate_coordinates(const float* values, int64_t count);

// Finds the exact `k` nearest support points of each query, ordered by (squared distance, index). The shapes are
// `support` (batch_size, support_count, 3), `queries` (batch_size, query_count, 3) and `neighbors` (batch_size,
// query_count, k). Throws std::invalid_argument for invalid coordinates.
//
// Precondition: k >= 1; both counts are below 2^30; support_count >= 1 if there is a query.
// Complexity: for n support points and m queries, O(n log n + m log m + m (log n + k^2)) expected per batch element,
// and O(n m k) for the search in the worst case.
void knn(const ThreadPool& thread_pool, const float* support, const float* queries, int64_t batch_size,
         int64_t support_count, int64_t query_count, int k, int32_t* neighbors);

// The sizes and the output buffers of one pyramid level.
struct PyramidLevel {
  int64_t point_count;
  int64_t sampled_count;
  int32_t* neighbors;         // (batch_size, point_count, k)
  int32_t* sampled_indices;   // (batch_size, sampled_count)
  int32_t* upsample_indices;  // (batch_size, point_count)
  float* sampled_xyz;         // (batch_size, sampled_count, 3)
};

// Computes the neighbor, sampling and upsampling indices of every level for `xyz` (batch_size, n, 3). Each level
// samples the points with the lowest (priority, index), where `priority` is (batch_size, n). Throws
// std::invalid_argument for invalid coordinates.
//
// Precondition: k >= 1; `levels` is not empty; each level has 1 <= sampled_count <= point_count < 2^30, and its
// sampled_count is the point_count of the next level.
// Complexity: O(n (log n + k^2)) expected for each level of n points.
void build_pyramid(const ThreadPool& thread_pool, const float* xyz, const int32_t* priority, int64_t batch_size, int k,
                   const std::vector<PyramidLevel>& levels);

struct PointCloud {
  const double* xyz;    // (point_count, 3)
  const float* values;  // (point_count, channel_count)
  int64_t point_count;
  int64_t channel_count;
};

struct VoxelOutputs {
  double* origin;           // (3)
  float* xyz;               // (voxel_count, 3)
  float* values;            // (voxel_count, channel_count)
  int32_t* point_to_voxel;  // (point_count)
  int32_t* hash;            // (voxel_count)
};

// Averages the positions and the values in each occupied voxel, and writes the voxels in Morton order. Calls
// allocate_outputs(voxel_count) once. Throws std::invalid_argument unless the coordinates are finite, within 2^52
// voxels of zero and within 2^32 voxels of each other.
//
// Precondition: 1 <= cloud.point_count < 2^30; `voxel_size` is positive and finite.
// Complexity: O(n (channel_count + radix sort passes)) time and O(n) memory.
void grid_subsample(const ThreadPool& thread_pool, const PointCloud& cloud, double voxel_size,
                    const std::function<VoxelOutputs(int64_t)>& allocate_outputs);

struct NeighborGraph {
  const int32_t* indices;  // (point_count, k)
  int64_t point_count;
  int64_t k;
  const int32_t* get_neighbors(int64_t point) const { return indices + point * k; }
};

// Computes the centroid, the ascending covariance eigenvalues and the normal of each neighborhood. Each output is
// (neighbors.point_count, 3).
//
// Precondition: neighbors.k >= 1; every neighbor index is a row of `xyz`; the coordinates are valid.
// Complexity: O(n k).
void compute_local_pca(const ThreadPool& thread_pool, const float* xyz, const NeighborGraph& neighbors, float* centroid,
                       float* eigenvalues, float* normal);

// The region kernels write `regions` (point_count), with consecutive region indices from 0. They share the precondition
// that every neighbor index is in [0, neighbors.point_count).

// Grows a region by breadth-first search from each unassigned point of `seeds` (point_count), along the edges whose
// `values` (point_count, 3) are within `tolerance`. Throws std::invalid_argument if a point remains unassigned.
//
// Precondition: every seed is in [0, point_count).
// Complexity: O(n k), on one thread.
void grow_regions(const float* values, const NeighborGraph& neighbors, const int32_t* seeds, float tolerance,
                  bool ignore_sign, int32_t* regions);

struct JoinOptions {
  float tolerance;
  float max_distance;
  int min_size;
};

// Joins adjacent regions of similar mean color, then merges each group with fewer than options.min_size points into its
// nearest group. `xyz` and `colors` are (point_count, 3).
//
// Precondition: every value of `initial_regions` (point_count) is in [0, point_count); the coordinates are valid.
// Complexity: O(n k + r k min_size) for r initial regions.
void join_regions(const ThreadPool& thread_pool, const float* xyz, const float* colors, const NeighborGraph& neighbors,
                  const int32_t* initial_regions, const JoinOptions& options, int32_t* regions);

constexpr int kMergeFeatureCount = 7;
struct MergeOptions {
  // The weights of the four terms of the region energy.
  double thickness_weight;
  double extent_weight;
  double height_weight;
  double color_weight;
  double max_cost;
  int max_rounds;
};

// Merges regions agglomeratively, starting from single points. Each round merges the adjacent regions that are each
// other's lowest-cost candidate, if the cost is below options.max_cost. `features` (point_count, kMergeFeatureCount)
// holds xyz, then four channels.
//
// Precondition: `features` passes validate_coordinates; point_count < 2^30.
// Complexity: O(n k) per round, for at most options.max_rounds rounds.
void merge_regions(const ThreadPool& thread_pool, const float* features, const NeighborGraph& neighbors,
                   const MergeOptions& options, int32_t* regions);

}  // namespace randla
