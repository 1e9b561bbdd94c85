// A 32-ary tree of bounding boxes over points in Morton order. The order affects only how tight the boxes are, never
// the result of a search.
#pragma once

#include "sort.cuh"

namespace randla::cuda {

constexpr int kLevelCount = 6;  // 32^6 points

// A point is a box of size 0. `min_index` is the lowest index of the points inside.
struct alignas(16) Box {
  float low[3];
  int min_index;
  float high[3];
};

// Level 0 is the points. The root, above the last level, is not stored.
struct Level {
  Box* boxes;  // [batch_size, box_count]
  int box_count;
};
struct Tree {
  Level levels[kLevelCount];
};

// A key is a Morton code within [-extent, extent]^3, above `index_bits` bits for the point. Padding sorts last.
static __global__ void compute_keys(const float* xyz, int batch_size, int point_count, int index_bits, float extent,
                                    uint64_t* keys) {
  const int64_t cloud = get_thread_index() >> index_bits;
  const int64_t point = get_thread_index() - (cloud << index_bits);
  if (cloud >= batch_size) return;
  uint64_t key = ~uint64_t(0);
  if (point < point_count) {
    const int axis_bits = (63 - index_bits) / 3;
    key = point;
    for (int axis = 0; axis < 3; ++axis) {
      const unsigned voxel = (xyz[(cloud * point_count + point) * 3 + axis] / extent + 1) / 2 * ((1 << axis_bits) - 1);
      for (int bit = 0; bit < axis_bits; ++bit) key |= uint64_t(voxel >> bit & 1) << (index_bits + 3 * bit + axis);
    }
  }
  keys[get_thread_index()] = key;
}

static __global__ void build_leaves(const float* xyz, const uint64_t* keys, int batch_size, int index_bits,
                                    Level leaves) {
  const int64_t cloud = get_thread_index() / leaves.box_count;
  const int64_t leaf = get_thread_index() % leaves.box_count;
  if (cloud >= batch_size) return;
  const int index = keys[(cloud << index_bits) + leaf] & ((1u << index_bits) - 1);
  const float* const point = xyz + (cloud * leaves.box_count + index) * 3;
  leaves.boxes[get_thread_index()] = {{point[0], point[1], point[2]}, index, {point[0], point[1], point[2]}};
}

// One warp for each parent. Lanes beyond the last child repeat it.
static __global__ void build_parents(Level children, Level parents, int batch_size) {
  const int64_t node = get_thread_index() / kWarpSize;
  const int64_t cloud = node / parents.box_count;
  if (cloud >= batch_size) return;
  const int lane = threadIdx.x % kWarpSize;
  const int child = node % parents.box_count * kWarpSize + lane;
  Box box = children.boxes[cloud * children.box_count + min(child, children.box_count - 1)];
  for (int step = 1; step < kWarpSize; step *= 2) {
    box.min_index = min(box.min_index, __shfl_xor_sync(kFullMask, box.min_index, step));
    for (int axis = 0; axis < 3; ++axis) {
      box.low[axis] = fminf(box.low[axis], __shfl_xor_sync(kFullMask, box.low[axis], step));
      box.high[axis] = fmaxf(box.high[axis], __shfl_xor_sync(kFullMask, box.high[axis], step));
    }
  }
  if (lane == 0) parents.boxes[node] = box;
}

// `xyz` is [batch_size, point_count, 3]. `extent` is positive, and no coordinate exceeds it in magnitude.
inline Tree build_tree(const LaunchContext& context, const float* xyz, int64_t batch_size, int point_count,
                       float extent) {
  int index_bits = 1;
  while (1 << index_bits < point_count) ++index_bits;
  const int64_t key_count = batch_size << index_bits;
  uint64_t* const keys = allocate_temporary<uint64_t>(context, key_count);
  launch_kernel(context, make_grid(key_count), compute_keys, xyz, batch_size, point_count, index_bits, extent, keys);
  sort_segments(context, keys, batch_size, 1 << index_bits);

  Tree tree;
  int box_count = point_count;
  for (int i = 0; i < kLevelCount; ++i) {
    const int64_t node_count = batch_size * box_count;
    const Level level{allocate_temporary<Box>(context, node_count), box_count};
    if (i == 0) {
      launch_kernel(context, make_grid(node_count), build_leaves, xyz, keys, batch_size, index_bits, level);
    } else {
      launch_kernel(context, make_grid(node_count * kWarpSize), build_parents, tree.levels[i - 1], level, batch_size);
    }
    tree.levels[i] = level;
    box_count = divide_up(box_count, kWarpSize);
  }
  return tree;
}

}  // namespace randla::cuda
