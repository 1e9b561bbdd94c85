#include "geometry/kd_tree.h"

#include <cmath>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "geometry/kernels.h"

namespace randla {
namespace {

constexpr int kMaxSubtreeSize = 4096;
// A power of two, because the index of a point within its node occupies the low bits of its sort key.
constexpr int kMaxRankSortSize = 128;

// Moves the points with xyz[axis] <= pivot to the front and returns their count. The loop is branchless.
int32_t partition_points(Point* points, int32_t size, int axis, float pivot) {
  int32_t left_size = 0;
  for (int32_t i = 0; i < size; ++i) {
    const bool is_left = points[i].xyz[axis] <= pivot;
    const Point point = points[i];
    points[i] = points[left_size];
    points[left_size] = point;
    left_size += is_left;
  }
  return left_size;
}

// Sorts at most kMaxRankSortSize points along `axis` with a rank sort, in O(size^2). The order is approximate, because
// the low bits of each coordinate are replaced by an index.
void sort_by_rank(Point* points, int32_t size, int axis, float min_coordinate) {
  int32_t keys[kMaxRankSortSize] = {};
  int32_t ranks[kMaxRankSortSize];
  Point unsorted[kMaxRankSortSize];
  for (int32_t i = 0; i < size; ++i) {
    unsorted[i] = points[i];
    const float offset = points[i].xyz[axis] - min_coordinate;
    std::memcpy(&keys[i], &offset, sizeof offset);
    keys[i] = (keys[i] & -kMaxRankSortSize) | i;
  }
  for (int32_t i = 0; i < size; i += kLaneCount) {
    const auto lane_keys = load<Ints<>>(keys + i);
    Ints<> rank{};
    for (int32_t other_index = 0; other_index < size; ++other_index) {
      rank -= lane_keys > keys[other_index];
    }
    store(ranks + i, rank);
  }
  for (int32_t i = 0; i < size; ++i) {
    points[ranks[i]] = unsorted[i];
  }
}

// Partitions the points of `node` along its longest axis and returns the size of the left child. A large node is split
// at the midpoint of its bounding box, which takes one pass and adapts to the density. A small node is split near the
// median, at a multiple of kLeafSize.
int32_t split_points(Point* points, const Node& node) {
  int axis = 0;
  for (int other_axis : {1, 2}) {
    if (node.box_max[other_axis] - node.box_min[other_axis] > node.box_max[axis] - node.box_min[axis]) {
      axis = other_axis;
    }
  }
  const int32_t leaf_aligned_size = round_up(node.size / 2, kLeafSize);
  if (node.size <= kMaxRankSortSize) {
    sort_by_rank(points, node.size, axis, node.box_min[axis]);
    return leaf_aligned_size;
  }
  const int32_t left_size = partition_points(points, node.size, axis, (node.box_min[axis] + node.box_max[axis]) / 2);
  if (0 < left_size && left_size < node.size) {
    return left_size;
  }
  // The points are identical or nearly so. A split by index lets a search prune by min_point_index.
  std::nth_element(points, points + leaf_aligned_size, points + node.size,
                   [](const Point& a, const Point& b) { return a.index < b.index; });
  return leaf_aligned_size;
}

}  // namespace

void validate_coordinates(const float* values, int64_t count) {
  int has_invalid_value = 0;
  for (int64_t i = 0; i < count; ++i) {
    has_invalid_value |= !(std::fabs(values[i]) <= 1e18f);
  }
  if (!has_invalid_value) {
    return;
  }
  const float* invalid_value =
      std::find_if(values, values + count, [](float value) { return !(std::fabs(value) <= 1e18f); });
  std::ostringstream message;
  message << "coordinates must be finite with a magnitude of at most 1e18, got " << *invalid_value;
  throw std::invalid_argument(message.str());
}

std::vector<KdTree> KdTree::build(const ThreadPool& thread_pool, const std::vector<PointSet>& point_sets) {
  std::vector<KdTree> trees(point_sets.size());
  thread_pool.parallel_for(trees.size(), [&](int64_t i) { trees[i].init_root(point_sets[i]); });
  // Split the top levels breadth-first, until every node has at most kMaxSubtreeSize points.
  std::vector<std::pair<KdTree*, Node*>> top_levels;
  std::vector<std::pair<KdTree*, Node*>> subtree_tasks;
  const auto enqueue_node = [&](KdTree* tree, Node* node) {
    if (node->size > kMaxSubtreeSize) {
      top_levels.emplace_back(tree, node);
    } else {
      subtree_tasks.emplace_back(tree, node);
      tree->subtrees_.push_back(node);
    }
  };
  for (KdTree& tree : trees) {
    enqueue_node(&tree, &tree.nodes_[0]);
  }
  while (!top_levels.empty()) {
    const auto level = std::exchange(top_levels, {});
    thread_pool.parallel_for(level.size(), [&](int64_t i) { level[i].first->split_top_level_node(*level[i].second); });
    for (const auto& [tree, node] : level) {
      for (int side : {0, 1}) {
        enqueue_node(tree, &tree->nodes_[node->children + side]);
      }
    }
  }
  // Sort the subtrees by point offset, so that consecutive search tasks have cache locality.
  for (KdTree& tree : trees) {
    std::sort(tree.subtrees_.begin(), tree.subtrees_.end(), [](Node* a, Node* b) { return a->begin < b->begin; });
  }
  thread_pool.parallel_for(subtree_tasks.size(), [&](int64_t i) {
    const auto [tree, subtree] = subtree_tasks[i];
    int32_t next_slot = subtree->begin;
    tree->build_subtree(*subtree, next_slot);
  });
  return trees;
}

void KdTree::init_root(const PointSet& point_set) {
  points_.reset(new Point[point_set.size]);
  nodes_.reset(new Node[2 * point_set.size]);
  for (int32_t i = 0; i < point_set.size; ++i) {
    const float* xyz = point_set.xyz + 3 * int64_t(i);
    points_[i] = {{xyz[0], xyz[1], xyz[2]}, i};
  }
  nodes_[0] = create_node(0, point_set.size);
}

// A slot is a pair of sibling nodes. A subtree of n points has at most n - 1 splits, so it uses the slots from the
// offset of its first point onward without a data race with other threads. The slot of its last point is reserved for
// the top levels. Most slots are never accessed.
void KdTree::split_top_level_node(Node& node) {
  const int32_t left_size = split_points(&points_[node.begin], node);
  create_children(node, left_size, node.begin + left_size - 1);
}

void KdTree::build_subtree(Node& node, int32_t& next_slot) {
  if (node.is_leaf()) {
    return;
  }
  Node* children = create_children(node, split_points(&points_[node.begin], node), next_slot++);
  for (int side : {0, 1}) {
    build_subtree(children[side], next_slot);
  }
}

Node* KdTree::create_children(Node& node, int32_t left_size, int32_t slot) {
  node.children = 1 + 2 * slot;
  Node* children = &nodes_[node.children];
  children[0] = create_node(node.begin, left_size);
  children[1] = create_node(node.begin + left_size, node.size - left_size);
  return children;
}

Node KdTree::create_node(int32_t begin, int32_t size) const {
  const Point* points = &points_[begin];
  Floats<4> box_min = load<Floats<4>>(points);
  Floats<4> box_max = box_min;
  int32_t min_point_index = points->index;
  for (int32_t i = 1; i < size; ++i) {
    box_min = min(box_min, load<Floats<4>>(points + i));
    box_max = max(box_max, load<Floats<4>>(points + i));
    min_point_index = std::min(min_point_index, points[i].index);
  }
  return {{box_min[0], box_min[1], box_min[2]}, {box_max[0], box_max[1], box_max[2]}, min_point_index, begin, size, 0};
}

}  // namespace randla
