#include "geometry/knn_search.h"

#include "geometry/kernels.h"

namespace randla {
namespace {

RANDLA_INLINE Floats<> compute_squared_norm(Floats<> x, Floats<> y, Floats<> z) { return x * x + y * y + z * z; }

}  // namespace

void KnnSearch::find_neighbors(const Point* queries, int query_count, int32_t* neighbors) {
  for (int lane = 0; lane < kLaneCount; ++lane) {
    for (int axis = 0; axis < 3; ++axis) {
      query_xyz_[axis][lane] = queries[std::min(lane, query_count - 1)].xyz[axis];
    }
  }
  result_set_.clear();
  search_node(tree_.get_root());
  result_set_.flush();
  const int k = k_;
  const int result_count = result_count_;
  for (int lane = 0; lane < query_count; ++lane) {
    int32_t* neighbor_row = neighbors + int64_t(queries[lane].index) * k;
    for (int rank = 0; rank < result_count; ++rank) {
      neighbor_row[rank] = result_set_.get_index(lane, rank);
    }
    for (int rank = result_count; rank < k; ++rank) {
      neighbor_row[rank] = neighbor_row[rank - result_count];
    }
  }
}

// Returns the squared distance from each query to the bounding box of `node`. Rounding is monotonic, so the result
// never exceeds the rounded squared distance to a point in the box.
RANDLA_INLINE Floats<> KnnSearch::compute_box_distance(const Node& node) const {
  const auto compute_axis_offset = [&](int axis) {
    const Floats<> query = query_xyz_[axis];
    return query - min(max(query, broadcast<Floats<>>(node.box_min[axis])), broadcast<Floats<>>(node.box_max[axis]));
  };
  return compute_squared_norm(compute_axis_offset(0), compute_axis_offset(1), compute_axis_offset(2));
}

void KnnSearch::search_node(const Node& node) {
  if (node.is_leaf()) {
    const Point* points = tree_.get_points(node);
    const Floats<> x = query_xyz_[0];
    const Floats<> y = query_xyz_[1];
    const Floats<> z = query_xyz_[2];
    result_set_.push(node.size, [&](int i, Floats<>& distance, int32_t& index) {
      distance = compute_squared_norm(x - points[i].xyz[0], y - points[i].xyz[1], z - points[i].xyz[2]);
      index = points[i].index;
    });
    return;
  }
  const Node* children = tree_.get_children(node);
  const Floats<> distances[2] = {compute_box_distance(children[0]), compute_box_distance(children[1])};
  const unsigned improvable_lanes[2] = {result_set_.get_improvable_lanes(distances[0], children[0].min_point_index),
                                        result_set_.get_improvable_lanes(distances[1], children[1].min_point_index)};
  const unsigned active_lanes = improvable_lanes[0] | improvable_lanes[1];
  if (!active_lanes) {
    return;
  }
  // Visit first the child that is nearer for the majority of the active lanes.
  const unsigned right_nearer_lanes = get_lane_mask(distances[1] < distances[0]) & active_lanes;
  const int near_side = 2 * __builtin_popcount(right_nearer_lanes) > __builtin_popcount(active_lanes);
  const int far_side = !near_side;
  if (improvable_lanes[near_side]) {
    search_node(children[near_side]);
  }
  if (improvable_lanes[far_side] &&
      result_set_.get_improvable_lanes(distances[far_side], children[far_side].min_point_index)) {
    search_node(children[far_side]);
  }
}

void knn(const ThreadPool& thread_pool, const float* support, const float* queries, int64_t batch_size,
         int64_t support_count, int64_t query_count, int k, int32_t* neighbors) {
  const bool is_self_search = queries == support && query_count == support_count;
  validate_coordinates(support, batch_size * support_count * 3);
  if (!is_self_search) {
    validate_coordinates(queries, batch_size * query_count * 3);
  }
  if (!batch_size || !query_count) {
    return;
  }

  // The queries are also indexed by a k-d tree. Its leaves are the groups of nearby queries that are searched together.
  std::vector<KdTree::PointSet> point_sets;
  for (int64_t batch_index = 0; batch_index < batch_size; ++batch_index) {
    point_sets.push_back({support + batch_index * support_count * 3, support_count});
  }
  for (int64_t batch_index = 0; batch_index < batch_size && !is_self_search; ++batch_index) {
    point_sets.push_back({queries + batch_index * query_count * 3, query_count});
  }
  const std::vector<KdTree> trees = KdTree::build(thread_pool, point_sets);
  const KdTree* query_trees = &trees[is_self_search ? 0 : batch_size];

  std::vector<std::pair<int64_t, const Node*>> tasks;
  for (int64_t batch_index = 0; batch_index < batch_size; ++batch_index) {
    for (const Node* subtree : query_trees[batch_index].get_subtrees()) {
      tasks.emplace_back(batch_index, subtree);
    }
  }
  thread_pool.parallel_for(tasks.size(), [&](int64_t i) {
    const int64_t batch_index = tasks[i].first;
    KnnSearch search(trees[batch_index], k);
    query_trees[batch_index].for_each_query_group(*tasks[i].second, [&](const Point* group, int group_size) {
      search.find_neighbors(group, group_size, neighbors + batch_index * query_count * k);
    });
  });
}

}  // namespace randla
