// Exact k-nearest-neighbor search by packet traversal: a group of nearby queries traverses the k-d tree together, one
// query per SIMD lane.
#pragma once

#include "geometry/kd_tree.h"
#include "geometry/knn_result_set.h"

namespace randla {

class KnnSearch {
 public:
  KnnSearch(const KdTree& tree, int k)
      : tree_(tree), k_(k), result_count_(std::min(k, tree.get_root().size)), result_set_(result_count_) {}

  // Writes the k neighbor indices of each query to row `query.index` of `neighbors` (any number of rows, k). If the
  // tree has fewer than k points, the row repeats cyclically.
  //
  // Precondition: 1 <= query_count <= kLaneCount; the coordinates are valid.
  // Complexity: O(log n + k^2) expected for n points if the queries are near each other; O(n k) in the worst case.
  void find_neighbors(const Point* queries, int query_count, int32_t* neighbors);

 private:
  void search_node(const Node& node);
  Floats<> compute_box_distance(const Node& node) const;

  const KdTree& tree_;
  const int k_;
  const int result_count_;
  KnnResultSet result_set_;
  Floats<> query_xyz_[3];
};

}  // namespace randla
