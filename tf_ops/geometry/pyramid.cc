// Construction of the neighbor pyramid: sampling, neighbor search and upsampling indices for every level.
#include "geometry/kernels.h"
#include "geometry/knn_search.h"

namespace randla {
namespace {

// One level of one crop.
struct CropLevel {
  const float* xyz;
  PyramidLevel outputs;
  std::vector<int32_t> fine_to_coarse;  // The index of each point in the next level, or -1.
};

// Samples the points with the lowest (priority, index), and moves their priorities to the front of `priority`.
void sample_points(CropLevel& level, std::vector<int32_t>& priority) {
  const PyramidLevel& outputs = level.outputs;
  const auto get_sort_key = [&](int64_t i) { return priority[i] * (int64_t(1) << 32) + i; };
  std::vector<int64_t> keys(outputs.point_count);
  for (int64_t i = 0; i < outputs.point_count; ++i) {
    keys[i] = get_sort_key(i);
  }
  std::nth_element(keys.begin(), keys.begin() + outputs.sampled_count - 1, keys.end());
  const int64_t max_sampled_key = keys[outputs.sampled_count - 1];
  for (int32_t i = 0, sampled_index = 0; sampled_index < outputs.sampled_count; ++i) {
    outputs.sampled_indices[sampled_index] = i;
    sampled_index += get_sort_key(i) <= max_sampled_key;
  }
  level.fine_to_coarse.assign(outputs.point_count, -1);
  for (int64_t sampled_index = 0; sampled_index < outputs.sampled_count; ++sampled_index) {
    const int64_t i = outputs.sampled_indices[sampled_index];
    level.fine_to_coarse[i] = sampled_index;
    priority[sampled_index] = priority[i];
    std::copy_n(level.xyz + 3 * i, 3, outputs.sampled_xyz + 3 * sampled_index);
  }
}

// Computes the neighbor and upsampling indices of the points in `subtree`. Sampling preserves the point order, so the
// first sampled point among the neighbors of a point is its nearest sampled point, including ties. Only points with no
// sampled neighbor (1% at a ratio of 4) search `coarse_tree`.
void compute_level_indices(const CropLevel& level, const KdTree& tree, const Node& subtree, const KdTree& coarse_tree,
                           int k) {
  KnnSearch level_search(tree, k);
  KnnSearch coarse_search(coarse_tree, 1);
  std::vector<Point> unmatched_points;
  tree.for_each_query_group(subtree, [&](const Point* group, int group_size) {
    level_search.find_neighbors(group, group_size, level.outputs.neighbors);
    for (const Point* point = group; point != group + group_size; ++point) {
      const int32_t* neighbor_row = level.outputs.neighbors + int64_t(point->index) * k;
      int32_t nearest_index = -1;
      // Iterate in reverse without an early exit, which avoids branch mispredictions.
      for (int rank = k - 1; rank >= 0; --rank) {
        const int32_t coarse_index = level.fine_to_coarse[neighbor_row[rank]];
        nearest_index = coarse_index < 0 ? nearest_index : coarse_index;
      }
      level.outputs.upsample_indices[point->index] = nearest_index;
      if (nearest_index < 0) {
        unmatched_points.push_back(*point);
      }
    }
  });
  for (size_t offset = 0; offset < unmatched_points.size(); offset += kLaneCount) {
    coarse_search.find_neighbors(&unmatched_points[offset],
                                 std::min<size_t>(kLaneCount, unmatched_points.size() - offset),
                                 level.outputs.upsample_indices);
  }
}

}  // namespace

void build_pyramid(const ThreadPool& thread_pool, const float* xyz, const int32_t* priority, int64_t batch_size, int k,
                   const std::vector<PyramidLevel>& outputs) {
  const int64_t level_count = outputs.size();
  const int64_t point_count = outputs[0].point_count;
  validate_coordinates(xyz, batch_size * point_count * 3);

  // Each level of each crop is at index level_index * batch_size + batch_index, which schedules the longest tasks
  // first. The sampled points of the last level also need a tree.
  std::vector<CropLevel> levels(level_count * batch_size);
  std::vector<KdTree::PointSet> point_sets((level_count + 1) * batch_size);
  thread_pool.parallel_for(batch_size, [&](int64_t batch_index) {
    std::vector<int32_t> priorities(priority + batch_index * point_count, priority + (batch_index + 1) * point_count);
    point_sets[batch_index] = {xyz + batch_index * point_count * 3, point_count};
    for (int64_t level_index = 0, flat_index = batch_index; level_index < level_count;
         ++level_index, flat_index += batch_size) {
      const auto [fine_count, coarse_count, neighbors, sampled_indices, upsample_indices, sampled_xyz] =
          outputs[level_index];
      levels[flat_index].xyz = point_sets[flat_index].xyz;
      levels[flat_index].outputs = {fine_count,
                                    coarse_count,
                                    neighbors + batch_index * fine_count * k,
                                    sampled_indices + batch_index * coarse_count,
                                    upsample_indices + batch_index * fine_count,
                                    sampled_xyz + batch_index * coarse_count * 3};
      sample_points(levels[flat_index], priorities);
      point_sets[flat_index + batch_size] = {levels[flat_index].outputs.sampled_xyz, coarse_count};
    }
  });
  const std::vector<KdTree> trees = KdTree::build(thread_pool, point_sets);

  std::vector<std::pair<size_t, const Node*>> tasks;
  for (size_t flat_index = 0; flat_index < levels.size(); ++flat_index) {
    for (const Node* subtree : trees[flat_index].get_subtrees()) {
      tasks.emplace_back(flat_index, subtree);
    }
  }
  thread_pool.parallel_for(tasks.size(), [&](int64_t i) {
    const auto [flat_index, subtree] = tasks[i];
    compute_level_indices(levels[flat_index], trees[flat_index], *subtree, trees[flat_index + batch_size], k);
  });
}

}  // namespace randla
