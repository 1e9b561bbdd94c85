// A bitonic sort of several segments of keys of equal length. Short strides stay in shared memory.
#pragma once

#include "launch.cuh"

namespace randla::cuda {

constexpr int64_t kSortTileSize = 2048;

// Orders pair number `pair` of the keys that are `stride` apart. Sequences of `sequence_size` keys alternate in
// direction within a segment. `offset` is the global index of keys[0].
RANDLA_DEVICE void order_pair(uint64_t* keys, int64_t offset, int64_t pair, int64_t stride, int64_t sequence_size,
                              int64_t segment_size) {
  const int64_t index = 2 * pair - (pair & (stride - 1));
  const uint64_t first = keys[index];
  const uint64_t second = keys[index + stride];
  const bool is_ascending = ((offset + index) & (segment_size - 1) & sequence_size) == 0;
  if ((first > second) == is_ascending) {
    keys[index] = second;
    keys[index + stride] = first;
  }
}

static __global__ void sort_across_tiles(uint64_t* keys, int64_t pair_count, int64_t stride, int64_t sequence_size,
                                         int64_t segment_size) {
  if (get_thread_index() < pair_count) order_pair(keys, 0, get_thread_index(), stride, sequence_size, segment_size);
}

static __global__ void sort_within_tiles(uint64_t* keys, int tile_size, int64_t first_sequence_size,
                                         int64_t last_sequence_size, int64_t segment_size) {
  uint64_t* const tile = reinterpret_cast<uint64_t*>(shared_memory);
  const int64_t offset = int64_t(blockIdx.x) * tile_size;
  for (int i = threadIdx.x; i < tile_size; i += blockDim.x) tile[i] = keys[offset + i];
  __syncthreads();
  for (int64_t size = first_sequence_size; size <= last_sequence_size; size *= 2) {
    for (int stride = (size < tile_size ? size : tile_size) / 2; stride; stride /= 2) {
      for (int i = threadIdx.x; i < tile_size / 2; i += blockDim.x) {
        order_pair(tile, offset, i, stride, size, segment_size);
      }
      __syncthreads();
    }
  }
  for (int i = threadIdx.x; i < tile_size; i += blockDim.x) keys[offset + i] = tile[i];
}

// `segment_size` is a power of two.
inline void sort_segments(const LaunchContext& context, uint64_t* keys, int64_t segment_count, int64_t segment_size) {
  const int64_t tile_size = std::min(segment_size, kSortTileSize);
  const int64_t pair_count = segment_count * segment_size / 2;
  const Grid tile_grid{segment_count * segment_size / tile_size, 512, tile_size * sizeof(uint64_t)};
  launch_kernel(context, tile_grid, sort_within_tiles, keys, tile_size, 2, tile_size, segment_size);
  for (int64_t size = 2 * tile_size; size <= segment_size; size *= 2) {
    for (int64_t stride = size / 2; stride >= tile_size; stride /= 2) {
      launch_kernel(context, make_grid(pair_count), sort_across_tiles, keys, pair_count, stride, size, segment_size);
    }
    launch_kernel(context, tile_grid, sort_within_tiles, keys, tile_size, size, size, segment_size);
  }
}

}  // namespace randla::cuda
