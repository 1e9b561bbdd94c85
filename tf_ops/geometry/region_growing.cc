// Region growing as in the superpoint paper, and the subsequent joining of regions by color.
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "geometry/kernels.h"

namespace randla {
namespace {

template <class T>
T compute_squared_distance(const T* a, const T* b, T sign = 1) {
  const T x = a[0] - sign * b[0];
  const T y = a[1] - sign * b[1];
  const T z = a[2] - sign * b[2];
  return x * x + y * y + z * z;
}

struct AdjacentRegion {
  float squared_distance;  // The minimum over the graph edges that end in `region`.
  int32_t region;
  bool operator<(const AdjacentRegion& other) const {
    return squared_distance != other.squared_distance ? squared_distance < other.squared_distance
                                                      : region < other.region;
  }
};

struct Region {
  int32_t size = 0;
  double mean_color[3] = {};
  std::vector<AdjacentRegion> adjacent_regions;
};

// Returns the size, the mean color and the `neighbors.k` nearest adjacent regions of each region.
std::vector<Region> compute_region_statistics(const ThreadPool& thread_pool, const float* xyz, const float* colors,
                                              const NeighborGraph& neighbors, const int32_t* initial_regions) {
  std::vector<Region> regions(*std::max_element(initial_regions, initial_regions + neighbors.point_count) + 1);
  std::vector<int32_t> member_offsets(regions.size() + 1);
  std::vector<int32_t> members(neighbors.point_count);
  for (int64_t point_index = 0; point_index < neighbors.point_count; ++point_index) {
    ++member_offsets[initial_regions[point_index] + 1];
  }
  std::partial_sum(member_offsets.begin(), member_offsets.end(), member_offsets.begin());
  for (int64_t point_index = 0; point_index < neighbors.point_count; ++point_index) {
    Region& region = regions[initial_regions[point_index]];
    members[member_offsets[initial_regions[point_index]] + region.size++] = point_index;
    for (int channel = 0; channel < 3; ++channel) {
      region.mean_color[channel] += colors[3 * point_index + channel];
    }
  }

  // Region sizes vary widely, so the work is partitioned by points: a task processes the regions whose first member is
  // in its range.
  thread_pool.parallel_for_ranges(neighbors.point_count, 1 << 13, [&](Range range) {
    std::vector<float> squared_distances(regions.size(), INFINITY);
    std::vector<AdjacentRegion> candidates;
    for (size_t region_index =
             std::lower_bound(member_offsets.begin(), member_offsets.end(), range.begin) - member_offsets.begin();
         member_offsets[region_index] < range.end; ++region_index) {
      candidates.clear();
      for (int32_t member_index = member_offsets[region_index]; member_index < member_offsets[region_index + 1];
           ++member_index) {
        const int64_t point_index = members[member_index];
        for (const int32_t *neighbor = neighbors.get_neighbors(point_index), *end = neighbor + neighbors.k;
             neighbor != end; ++neighbor) {
          float& squared_distance = squared_distances[initial_regions[*neighbor]];
          if (squared_distance == INFINITY) {
            candidates.push_back({0, initial_regions[*neighbor]});
          }
          squared_distance =
              std::min(squared_distance, compute_squared_distance(xyz + 3 * point_index, xyz + 3 * int64_t(*neighbor)));
        }
      }
      for (AdjacentRegion& adjacent : candidates) {
        adjacent.squared_distance = std::exchange(squared_distances[adjacent.region], INFINITY);
      }
      auto end = std::remove_if(candidates.begin(), candidates.end(),
                                [&](AdjacentRegion candidate) { return size_t(candidate.region) == region_index; });
      if (end - candidates.begin() > neighbors.k) {
        std::nth_element(candidates.begin(), candidates.begin() + neighbors.k, end);
        end = candidates.begin() + neighbors.k;
      }
      regions[region_index].adjacent_regions.assign(candidates.begin(), end);
      for (double& channel : regions[region_index].mean_color) {
        channel /= regions[region_index].size;
      }
    }
  });
  return regions;
}

// Returns the group of each region. A group has the index of the region that created it.
std::vector<int32_t> group_regions_by_color(const std::vector<Region>& regions, const JoinOptions& options) {
  std::vector<int32_t> region_to_group(regions.size(), -1);
  for (size_t region_index = 0; region_index < regions.size(); ++region_index) {
    if (region_to_group[region_index] < 0) {
      region_to_group[region_index] = region_index;
    }
    for (const auto [squared_distance, adjacent_index] : regions[region_index].adjacent_regions) {
      if (region_to_group[adjacent_index] < 0 && squared_distance <= options.max_distance * options.max_distance &&
          compute_squared_distance(regions[region_index].mean_color, regions[adjacent_index].mean_color) <
              options.tolerance * options.tolerance) {
        region_to_group[adjacent_index] = region_to_group[region_index];
      }
    }
  }
  return region_to_group;
}

// Merges each group with fewer than `min_size` points into the group of its nearest adjacent region.
void merge_small_groups(const std::vector<Region>& regions, int min_size, std::vector<int32_t>& region_to_group) {
  std::vector<std::vector<int32_t>> members(regions.size());
  std::vector<int64_t> group_sizes(regions.size());
  for (size_t region_index = 0; region_index < regions.size(); ++region_index) {
    members[region_to_group[region_index]].push_back(region_index);
    group_sizes[region_to_group[region_index]] += regions[region_index].size;
  }
  for (int32_t group_index = 0; group_index < int32_t(regions.size()); ++group_index) {
    if (group_sizes[group_index] >= min_size) {
      continue;
    }
    AdjacentRegion nearest{INFINITY, -1};
    for (int32_t member : members[group_index]) {
      for (const AdjacentRegion& adjacent : regions[member].adjacent_regions) {
        if (adjacent < nearest && region_to_group[adjacent.region] != group_index) {
          nearest = adjacent;
        }
      }
    }
    if (nearest.region < 0) {
      continue;
    }
    const int32_t target_group = region_to_group[nearest.region];
    group_sizes[target_group] += group_sizes[group_index];
    for (int32_t member : members[group_index]) {
      region_to_group[member] = target_group;
      members[target_group].push_back(member);
    }
  }
}

}  // namespace

void grow_regions(const float* values, const NeighborGraph& neighbors, const int32_t* seeds, float tolerance,
                  bool ignore_sign, int32_t* regions) {
  std::fill_n(regions, neighbors.point_count, -1);
  std::vector<int32_t> queue(neighbors.point_count);
  int32_t region_index = 0;
  int64_t head = 0;
  int64_t tail = 0;
  for (const int32_t* seed = seeds; seed != seeds + neighbors.point_count; ++seed) {
    if (regions[*seed] >= 0) {
      continue;
    }
    regions[*seed] = region_index;
    queue[tail++] = *seed;
    for (; head < tail; ++head) {
      const float* point_values = values + 3 * int64_t(queue[head]);
      for (const int32_t *neighbor = neighbors.get_neighbors(queue[head]), *end = neighbor + neighbors.k;
           neighbor != end; ++neighbor) {
        if (regions[*neighbor] >= 0) {
          continue;
        }
        float distance = compute_squared_distance(point_values, values + 3 * int64_t(*neighbor));
        if (ignore_sign) {
          distance = std::min(distance, compute_squared_distance(point_values, values + 3 * int64_t(*neighbor), -1.f));
        }
        if (distance <= tolerance * tolerance) {
          regions[*neighbor] = region_index;
          queue[tail++] = *neighbor;
        }
      }
    }
    ++region_index;
  }
  if (tail < neighbors.point_count) {
    throw std::invalid_argument("seeds leave " + std::to_string(neighbors.point_count - tail) + " of " +
                                std::to_string(neighbors.point_count) + " points unreached");
  }
}

void join_regions(const ThreadPool& thread_pool, const float* xyz, const float* colors, const NeighborGraph& neighbors,
                  const int32_t* initial_regions, const JoinOptions& options, int32_t* joined_regions) {
  if (!neighbors.point_count) {
    return;
  }
  const std::vector<Region> regions = compute_region_statistics(thread_pool, xyz, colors, neighbors, initial_regions);
  std::vector<int32_t> region_to_group = group_regions_by_color(regions, options);
  merge_small_groups(regions, options.min_size, region_to_group);

  std::vector<int32_t> cumulative_group_count(regions.size());
  for (size_t region_index = 0; region_index < regions.size(); ++region_index) {
    cumulative_group_count[region_to_group[region_index]] |= regions[region_index].size > 0;
  }
  std::partial_sum(cumulative_group_count.begin(), cumulative_group_count.end(), cumulative_group_count.begin());
  for (int64_t point_index = 0; point_index < neighbors.point_count; ++point_index) {
    joined_regions[point_index] = cumulative_group_count[region_to_group[initial_regions[point_index]]] - 1;
  }
}

}  // namespace randla
