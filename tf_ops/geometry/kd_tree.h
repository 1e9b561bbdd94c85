// A k-d tree with tight bounding boxes. Most leaves are full, so the points of a leaf fill the lanes of a query group.
#pragma once

#include <memory>
#include <vector>

#include "common/simd.h"
#include "common/thread_pool.h"

namespace randla {

constexpr int kLeafSize = kLaneCount < 8 ? 8 : kLaneCount;

struct alignas(16) Point {
  float xyz[3];
  int32_t index;
};

struct Node {
  float box_min[3];
  float box_max[3];
  int32_t min_point_index;  // Allows pruning a node whose points would lose every distance tie.
  // The node contains the points [begin, begin + size) of the tree.
  int32_t begin;
  int32_t size;
  int32_t children;  // The index of the left child, which the right child follows. Unused in a leaf.
  bool is_leaf() const { return size <= kLeafSize; }
};

class KdTree {
 public:
  struct PointSet {
    const float* xyz;  // (size, 3)
    int64_t size;      // At least 1.
  };
  // Builds one tree for each point set. All trees share the parallel loops, so both many small trees and one large tree
  // use every thread.
  //
  // Precondition: each point set has 1 <= size < 2^30 and valid coordinates.
  // Complexity: O(n log n) expected time and O(n) memory for n points.
  static std::vector<KdTree> build(const ThreadPool& thread_pool, const std::vector<PointSet>& point_sets);

  const Node& get_root() const { return nodes_[0]; }
  const Node* get_children(const Node& node) const { return &nodes_[node.children]; }
  const Point* get_points(const Node& node) const { return &points_[node.begin]; }

  // Calls visit(points, count) for groups of at most kLaneCount nearby points. The groups partition `node`.
  template <class Visit>
  void for_each_query_group(const Node& node, const Visit& visit) const {
    if (node.is_leaf()) {
      for (int offset = 0; offset < node.size; offset += kLaneCount) {
        visit(get_points(node) + offset, std::min(kLaneCount, node.size - offset));
      }
    } else {
      for (int side : {0, 1}) {
        for_each_query_group(get_children(node)[side], visit);
      }
    }
  }

  // Returns the roots of subtrees that partition the points. Each subtree has a suitable size for one parallel task.
  const std::vector<Node*>& get_subtrees() const { return subtrees_; }

 private:
  void init_root(const PointSet& point_set);
  void split_top_level_node(Node& node);
  void build_subtree(Node& node, int32_t& next_slot);
  Node* create_children(Node& node, int32_t left_size, int32_t slot);
  Node create_node(int32_t begin, int32_t size) const;

  std::unique_ptr<Point[]> points_;
  std::unique_ptr<Node[]> nodes_;
  std::vector<Node*> subtrees_;
};

}  // namespace randla
