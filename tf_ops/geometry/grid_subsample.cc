// Voxel grid subsampling: sort the points by the Morton code of their voxel, then average each run of equal codes.
#include <array>
#include <cmath>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "common/simd.h"
#include "geometry/kernels.h"
#include "geometry/radix_sort.h"

namespace randla {
namespace {

constexpr int64_t kGrainSize = 1 << 14;

struct VoxelGrid {
  double voxel_size;
  double min_voxel[3];  // The minimum voxel coordinate on each axis.
  int axis_bits[3];     // The bit width of the voxel coordinates relative to min_voxel.
  double get_voxel_coordinate(double value) const { return std::floor(value / voxel_size); }
  int get_key_bit_count() const { return axis_bits[0] + axis_bits[1] + axis_bits[2]; }
};

// Returns the grid that covers `cloud`. Throws std::invalid_argument if the voxel coordinates are out of range.
VoxelGrid fit_grid(const ThreadPool& thread_pool, const PointCloud& cloud, double voxel_size) {
  struct Bounds {
    double box_min[3] = {INFINITY, INFINITY, INFINITY};
    double box_max[3] = {-INFINITY, -INFINITY, -INFINITY};
    bool has_nan = false;
    void extend_bounds(const double* other_min, const double* other_max) {
      for (int axis = 0; axis < 3; ++axis) {
        box_min[axis] = min(box_min[axis], other_min[axis]);
        box_max[axis] = max(box_max[axis], other_max[axis]);
        has_nan |= std::isnan(other_min[axis]);
      }
    }
  };
  std::vector<Bounds> chunk_bounds(thread_pool.get_chunk_count(cloud.point_count, kGrainSize));
  thread_pool.parallel_for(chunk_bounds.size(), [&](int64_t chunk_index) {
    const Range range = get_chunk_range(cloud.point_count, chunk_bounds.size(), chunk_index);
    Bounds bounds;
    for (int64_t i = range.begin; i < range.end; ++i) {
      bounds.extend_bounds(cloud.xyz + 3 * i, cloud.xyz + 3 * i);
    }
    chunk_bounds[chunk_index] = bounds;
  });
  Bounds cloud_bounds;
  for (const Bounds& bounds : chunk_bounds) {
    cloud_bounds.extend_bounds(bounds.box_min, bounds.box_max);
    cloud_bounds.has_nan |= bounds.has_nan;
  }

  VoxelGrid grid{voxel_size, {}, {}};
  for (int axis = 0; axis < 3; ++axis) {
    const double first = grid.get_voxel_coordinate(cloud_bounds.box_min[axis]);
    const double last = grid.get_voxel_coordinate(cloud_bounds.box_max[axis]);
    if (cloud_bounds.has_nan || !(-0x1p52 < first && last < 0x1p52 && last - first < 0x1p32)) {
      std::ostringstream message;
      message << "coordinates must be finite, within 2^52 voxels of zero and 2^32 voxels of each other, got ";
      if (cloud_bounds.has_nan) {
        message << "nan";
      } else {
        message << "the range [" << cloud_bounds.box_min[axis] << ", " << cloud_bounds.box_max[axis] << "] on axis "
                << axis << " with voxel size " << voxel_size;
      }
      throw std::invalid_argument(message.str());
    }
    grid.min_voxel[axis] = first;
    grid.axis_bits[axis] = get_bit_width(last - first);
  }
  return grid;
}

// Returns one key per point, with the Morton code in the high bits and the point index in the low `index_bits` bits.
// Bits that are zero for all points are omitted, which preserves the order and saves radix sort passes.
template <class Key>
std::shared_ptr<Key[]> compute_sort_keys(const ThreadPool& thread_pool, const PointCloud& cloud, const VoxelGrid& grid,
                                         int index_bits) {
  // One lookup table for each axis and coordinate byte, which maps the byte to its bits of the key.
  std::vector<std::array<Key, 256>> morton_tables(3 * 4);
  for (int bit = 0, key_bit = index_bits; bit < 32; ++bit) {
    for (int axis = 0; axis < 3; ++axis) {
      if (bit >= grid.axis_bits[axis]) {
        continue;
      }
      for (int value = 0; value < 256; ++value) {
        morton_tables[4 * axis + bit / 8][value] |= Key(value >> bit % 8 & 1) << key_bit;
      }
      ++key_bit;
    }
  }
  std::shared_ptr<Key[]> keys = thread_pool.allocate_array<Key>(cloud.point_count);
  thread_pool.parallel_for_ranges(cloud.point_count, kGrainSize, [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      Key key = i;
      for (int axis = 0; axis < 3; ++axis) {
        const uint32_t coordinate = int64_t(grid.get_voxel_coordinate(cloud.xyz[3 * i + axis]) - grid.min_voxel[axis]);
        const auto* table = &morton_tables[4 * axis];
        key |= table[0][coordinate & 255] | table[1][coordinate >> 8 & 255];
        if (coordinate >> 16) {
          key |= table[2][coordinate >> 16 & 255] | table[3][coordinate >> 24];
        }
      }
      keys[i] = key;
    }
  });
  return keys;
}

// Returns a non-negative hash of the world coordinates of the voxel that contains `xyz`.
int32_t hash_voxel(const VoxelGrid& grid, const double* xyz) {
  uint64_t state = 0;
  for (int axis = 0; axis < 3; ++axis) {
    state = (state + int64_t(grid.get_voxel_coordinate(xyz[axis])) + 1) * 0x9E3779B97F4A7C15;
    state ^= state >> 32;
  }
  return state * 0xBF58476D1CE4E5B9 >> 33;
}

template <class Key>
void average_voxels(const ThreadPool& thread_pool, const PointCloud& cloud, const VoxelGrid& grid, int index_bits,
                    const std::function<VoxelOutputs(int64_t)>& allocate_outputs) {
  std::shared_ptr<Key[]> key_buffer = compute_sort_keys<Key>(thread_pool, cloud, grid, index_bits);
  radix_sort(thread_pool, key_buffer, cloud.point_count, index_bits, grid.get_key_bit_count());
  const Key* keys = key_buffer.get();
  const int64_t point_count = cloud.point_count;
  const int64_t channel_count = cloud.channel_count;
  const int64_t index_mask = (int64_t(1) << index_bits) - 1;
  const auto is_voxel_start = [=](int64_t sorted_index) {
    return sorted_index == 0 || (keys[sorted_index] ^ keys[sorted_index - 1]) > Key(index_mask);
  };
  const auto get_point_index = [=](int64_t sorted_index) { return int64_t(keys[sorted_index] & index_mask); };

  // A chunk processes the voxels that start in it, so each sum is in point order for any thread count.
  const int64_t chunk_count = thread_pool.get_chunk_count(point_count, kGrainSize);
  std::vector<int64_t> voxel_offsets(chunk_count + 1);
  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    const Range range = get_chunk_range(point_count, chunk_count, chunk_index);
    int64_t voxel_count = 0;
    for (int64_t sorted_index = range.begin; sorted_index < range.end; ++sorted_index) {
      voxel_count += is_voxel_start(sorted_index);
    }
    voxel_offsets[chunk_index + 1] = voxel_count;
  });
  std::partial_sum(voxel_offsets.begin(), voxel_offsets.end(), voxel_offsets.begin());
  const VoxelOutputs outputs = allocate_outputs(voxel_offsets[chunk_count]);
  for (int axis = 0; axis < 3; ++axis) {
    outputs.origin[axis] = grid.min_voxel[axis] * grid.voxel_size;
  }

  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    constexpr int kPrefetchDistance = 16;  // Point accesses are random, so they are prefetched.
    const double origin[3] = {outputs.origin[0], outputs.origin[1], outputs.origin[2]};
    int64_t sorted_index = get_chunk_range(point_count, chunk_count, chunk_index).begin;
    for (int64_t voxel_index = voxel_offsets[chunk_index]; voxel_index < voxel_offsets[chunk_index + 1];
         ++voxel_index) {
      while (!is_voxel_start(sorted_index)) {
        ++sorted_index;
      }
      const int64_t begin = sorted_index;
      double xyz_sum[3] = {};
      do {
        const int64_t point_index = get_point_index(sorted_index);
        const int64_t prefetch_index = get_point_index(std::min(sorted_index + kPrefetchDistance, point_count - 1));
        __builtin_prefetch(cloud.xyz + 3 * prefetch_index);
        __builtin_prefetch(cloud.values + channel_count * prefetch_index);
        __builtin_prefetch(outputs.point_to_voxel + prefetch_index, 1);
        for (int axis = 0; axis < 3; ++axis) {
          xyz_sum[axis] += cloud.xyz[3 * point_index + axis] - origin[axis];
        }
        outputs.point_to_voxel[point_index] = voxel_index;
      } while (++sorted_index < point_count && !is_voxel_start(sorted_index));
      const double inverse_count = 1.0 / (sorted_index - begin);
      for (int axis = 0; axis < 3; ++axis) {
        outputs.xyz[3 * voxel_index + axis] = xyz_sum[axis] * inverse_count;
      }
      for (int64_t channel = 0; channel < channel_count; ++channel) {
        double sum = 0;
        for (int64_t member = begin; member < sorted_index; ++member) {
          sum += cloud.values[channel_count * get_point_index(member) + channel];
        }
        outputs.values[channel_count * voxel_index + channel] = sum * inverse_count;
      }
      outputs.hash[voxel_index] = hash_voxel(grid, cloud.xyz + 3 * get_point_index(begin));
    }
  });
}

}  // namespace

void grid_subsample(const ThreadPool& thread_pool, const PointCloud& cloud, double voxel_size,
                    const std::function<VoxelOutputs(int64_t)>& allocate_outputs) {
  const VoxelGrid grid = fit_grid(thread_pool, cloud, voxel_size);
  const int index_bits = get_bit_width(cloud.point_count - 1);
  if (grid.get_key_bit_count() + index_bits <= 64) {
    return average_voxels<uint64_t>(thread_pool, cloud, grid, index_bits, allocate_outputs);
  }
  average_voxels<unsigned __int128>(thread_pool, cloud, grid, index_bits, allocate_outputs);
}

}  // namespace randla
