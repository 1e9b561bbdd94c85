// Exact k-nearest-neighbor search. A warp answers one query: its lanes test a node's 32 children at once, and each
// holds one entry of the sorted result, so no lane diverges and the result stays in registers.
#include "tree.cuh"

namespace randla::cuda {
namespace {

// The bits of a squared distance above an index. Comparing ranks is the tie rule of randla_ssl/ops/neighbors.py.
using Rank = uint64_t;
constexpr Rank kMaxRank = ~Rank(0);

struct WarpSearch {
  float query[3];
  int64_t cloud;
  int lane, result_count;
  Rank min_rank;               // An earlier search has written the lower ranks.
  Rank lane_rank = kMaxRank;   // The result's entry at this lane.
  Rank worst_rank = kMaxRank;  // The result's entry at lane `result_count` - 1.

  // Rounds as the CPU does, with no fused multiply-add. Rounding is monotonic, so no point ranks below its box.
  RANDLA_DEVICE Rank compute_rank(const Box box) const {
    float sum = 0;
    RANDLA_UNROLL(axis, 3) {
      const float distance = fmaxf(fmaxf(box.low[axis] - query[axis], query[axis] - box.high[axis]), 0);
      sum = __fadd_rn(sum, __fmul_rn(distance, distance));
    }
    return Rank(__float_as_uint(sum)) << 32 | unsigned(box.min_index);
  }

  RANDLA_DEVICE void insert_rank(Rank rank) {
    const Rank previous_rank = __shfl_up_sync(kFullMask, lane_rank, 1);
    if (rank < lane_rank) lane_rank = lane > 0 && rank < previous_rank ? previous_rank : rank;
    worst_rank = __shfl_sync(kFullMask, lane_rank, result_count - 1);
  }

  // Returns the lane with approximately the lowest rank: the lane's index replaces the last 5 bits of the distance.
  RANDLA_DEVICE int find_nearest_lane(Rank rank) const {
    unsigned key = unsigned(rank >> 32) / kWarpSize * kWarpSize + lane;
#if __CUDA_ARCH__ >= 800
    key = __reduce_min_sync(kFullMask, key);
#else
    for (int step = 1; step < kWarpSize; step *= 2) key = min(key, __shfl_xor_sync(kFullMask, key, step));
#endif
    return key % kWarpSize;
  }

  // Visits the children of `parent` that can still enter the result, the nearest boxes first.
  template <int kLevel>
  RANDLA_DEVICE void visit_children(const Tree& tree, int parent) {
    const Level children = tree.levels[kLevel];
    const int child = parent * kWarpSize + lane;
    const Box* const boxes = children.boxes + cloud * children.box_count;
    Rank rank = child < children.box_count ? compute_rank(boxes[child]) : kMaxRank;
    if (kLevel == 0 && rank < min_rank) rank = kMaxRank;
    while (const unsigned candidate_mask = __ballot_sync(kFullMask, rank < worst_rank)) {
      int next_lane = __ffs(candidate_mask) - 1;
      if constexpr (kLevel == 0) {
        insert_rank(__shfl_sync(kFullMask, rank, next_lane));
      } else {
        if (candidate_mask & (candidate_mask - 1)) next_lane = find_nearest_lane(rank < worst_rank ? rank : kMaxRank);
        visit_children<kLevel - 1>(tree, parent * kWarpSize + next_lane);
      }
      if (lane == next_lane) rank = kMaxRank;
    }
  }
};

// A result longer than a warp takes one search for each 32 entries.
__global__ void search_tree(Tree tree, const float* queries, int batch_size, int query_count, int k,
                            int32_t* neighbors) {
  const int64_t row = get_thread_index() / kWarpSize;
  const int64_t cloud = row / query_count;
  if (cloud >= batch_size) return;
  const int lane = threadIdx.x % kWarpSize;
  const int distinct_count = min(k, tree.levels[0].box_count);
  const float* const query = queries + 3 * row;
  Rank min_rank = 0;
  for (int start = 0; start < distinct_count; start += kWarpSize) {
    WarpSearch search{{query[0], query[1], query[2]}, cloud, lane, min(kWarpSize, distinct_count - start), min_rank};
    search.visit_children<kLevelCount - 1>(tree, 0);
    min_rank = search.worst_rank + 1;
    if (lane < search.result_count) {
      for (int j = start + lane; j < k; j += distinct_count) neighbors[row * k + j] = int32_t(search.lane_rank);
    }
  }
}

// Computes the bits of the largest magnitude. They order as the magnitudes do, with NaN above all.
__global__ void compute_extent(const float* values, int64_t count, unsigned* extent_bits) {
  unsigned maximum = 0;
  for (int64_t i = get_thread_index(); i < count; i += int64_t(gridDim.x) * blockDim.x) {
    maximum = max(maximum, __float_as_uint(values[i]) & 0x7fffffffu);
  }
  atomicMax(extent_bits, maximum);
}

}  // namespace

const char* randla_knn(const LaunchContext& context, const float* support, const float* queries, int batch_size,
                       int support_count, int query_count, int k, int32_t* neighbors) {
  const int64_t support_rows = int64_t(batch_size) * support_count;
  const int64_t query_rows = int64_t(batch_size) * query_count;
  unsigned* const extent_bits = allocate_zeros<unsigned>(context, 2);
  launch_kernel(context, make_grid(divide_up(support_rows, 16)), compute_extent, support, support_rows * 3,
                extent_bits);
  launch_kernel(context, make_grid(divide_up(query_rows, 16)), compute_extent, queries, query_rows * 3,
                extent_bits + 1);
  float extents[2];
  cudaMemcpyAsync(extents, extent_bits, sizeof extents, cudaMemcpyDeviceToHost, cudaStream_t(context.stream));
  cudaStreamSynchronize(cudaStream_t(context.stream));
  if (const char* error = get_last_error()) return error;
  if (!(extents[0] <= 1e18f && extents[1] <= 1e18f)) return "coordinates must be finite, and at most 1e18 in magnitude";

  const Tree tree = build_tree(context, support, batch_size, support_count, std::max(extents[0], 1e-30f));
  launch_kernel(context, make_grid(query_rows * kWarpSize), search_tree, tree, queries, batch_size, query_count, k,
                neighbors);
  return get_last_error();
}

}  // namespace randla::cuda
