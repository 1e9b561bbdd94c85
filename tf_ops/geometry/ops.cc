// Registers the geometry kernels as TensorFlow ops. The Python wrappers in randla_ssl/ops document the ops and set
// their static shapes. None of the ops has a gradient.
#include <cmath>

#include "common/adapter.h"
#include "geometry/kernels.h"
#include "tensorflow/core/framework/common_shape_fns.h"

namespace randla {
namespace {

constexpr int64_t kAnySize = OpCall::kAnySize;

#define RANDLA_REGISTER_GEOMETRY_OP(name, Kernel)                     \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), Kernel); \
  REGISTER_OP(name).SetShapeFn(tf::shape_inference::UnknownShape)

// Returns the size of `axis`. It must be below 2^30, because a k-d tree has two int32 node indices per point.
int64_t get_point_count(const tf::Tensor& tensor, int axis) {
  OpCall::check_argument(
      tensor.dim_size(axis) < 1 << 30,
      "too many points for one call: got " + std::to_string(tensor.dim_size(axis)) + ", expected fewer than 2^30");
  return tensor.dim_size(axis);
}

// Returns input `index`. Throws unless it has the shape (point_count, width) and passes validate_coordinates.
const tf::Tensor& get_coordinate_input(const OpCall& call, int index, const char* name, int64_t point_count,
                                       int64_t width) {
  const auto& tensor = call.get_input(index, name, {point_count, width});
  validate_coordinates(get_data(tensor), tensor.NumElements());
  return tensor;
}

template <class T>
T get_scalar_input(const OpCall& call, int index, const char* name) {
  return *get_data<T>(call.get_input(index, name, {}));
}

class KnnOp : public CpuOp {
 public:
  explicit KnnOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("k", &k_));
  }

  void compute_outputs(const OpCall& call) const override {
    const auto& support = call.get_input(0, "support", {kAnySize, kAnySize, 3});
    const int64_t batch_size = support.dim_size(0);
    const int64_t point_count = get_point_count(support, 1);
    const auto& queries = call.get_input(1, "queries", {batch_size, kAnySize, 3});
    const int64_t query_count = get_point_count(queries, 1);
    OpCall::check_argument(point_count > 0 || batch_size * query_count == 0,
                           "support has no points to search, but queries has " + std::to_string(query_count));
    knn(call, get_data(support), get_data(queries), batch_size, point_count, query_count, k_,
        call.allocate_output<int32_t>(0, {batch_size, query_count, k_}));
  }

 private:
  int k_;
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaKnn", KnnOp)
    .Input("support: float")
    .Input("queries: float")
    .Attr("k: int >= 1")
    .Output("neighbors: int32");

class PyramidOp : public CpuOp {
 public:
  explicit PyramidOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("k", &k_));
    OP_REQUIRES_OK(context, context->GetAttr("depth", &level_count_));
    OP_REQUIRES_OK(context, context->GetAttr("ratios", &ratios_));
  }

  void compute_outputs(const OpCall& call) const override {
    const auto& xyz = call.get_input(0, "xyz", {kAnySize, kAnySize, 3});
    const int64_t batch_size = xyz.dim_size(0);
    int64_t point_count = get_point_count(xyz, 1);
    const auto& priority = call.get_input(1, "priority", {batch_size, point_count});
    OpCall::check_argument(point_count > 0, "xyz has 0 points per crop, expected at least 1");
    OpCall::check_argument(
        int(ratios_.size()) == level_count_,
        "ratios has " + std::to_string(ratios_.size()) + " elements, expected depth=" + std::to_string(level_count_));
    std::vector<PyramidLevel> levels;
    for (int level = 0; level < level_count_; ++level) {
      OpCall::check_argument(ratios_[level] >= 1,
                             "every ratio must be at least 1, got " + std::to_string(ratios_[level]));
      const int64_t sampled_count = std::max<int64_t>(1, point_count / ratios_[level]);
      levels.push_back({point_count, sampled_count, call.allocate_output<int32_t>(level, {batch_size, point_count, k_}),
                        call.allocate_output<int32_t>(level_count_ + level, {batch_size, sampled_count}),
                        call.allocate_output<int32_t>(2 * level_count_ + level, {batch_size, point_count}),
                        call.allocate_output<float>(3 * level_count_ + level, {batch_size, sampled_count, 3})});
      point_count = sampled_count;
    }
    build_pyramid(call, get_data(xyz), get_data<int32_t>(priority), batch_size, k_, levels);
  }

 private:
  int k_;
  int level_count_;
  std::vector<int> ratios_;
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaPyramid", PyramidOp)
    .Input("xyz: float")
    .Input("priority: int32")
    .Attr("k: int >= 1")
    .Attr("depth: int >= 1")
    .Attr("ratios: list(int)")
    .Output("neighbors: depth * int32")
    .Output("kept: depth * int32")
    .Output("upsample: depth * int32")
    .Output("kept_xyz: depth * float");

class GridSubsampleOp : public CpuOp {
 public:
  using CpuOp::CpuOp;

  void compute_outputs(const OpCall& call) const override {
    const auto& xyz = call.get_input(0, "xyz", {kAnySize, 3});
    const int64_t point_count = get_point_count(xyz, 0);
    const auto& values = call.get_input(1, "values", {point_count, kAnySize});
    const int64_t channel_count = values.dim_size(1);
    const double voxel_size = get_scalar_input<double>(call, 2, "cell");
    OpCall::check_argument(point_count > 0, "xyz has 0 points, expected at least 1");
    OpCall::check_argument(voxel_size > 0 && std::isfinite(voxel_size),
                           "cell must be positive and finite, got " + std::to_string(voxel_size));
    grid_subsample(call, {get_data<double>(xyz), get_data(values), point_count, channel_count}, voxel_size,
                   [&](int64_t voxel_count) {
                     return VoxelOutputs{call.allocate_output<double>(0, {3}),
                                         call.allocate_output<float>(1, {voxel_count, 3}),
                                         call.allocate_output<float>(2, {voxel_count, channel_count}),
                                         call.allocate_output<int32_t>(3, {point_count}),
                                         call.allocate_output<int32_t>(4, {voxel_count})};
                   });
  }
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaGridSubsample", GridSubsampleOp)
    .Input("xyz: double")
    .Input("values: float")
    .Input("cell: double")
    .Output("origin: double")
    .Output("cell_xyz: float")
    .Output("cell_values: float")
    .Output("cell_of: int32")
    .Output("cell_hash: int32");

class LocalShapeOp : public CpuOp {
 public:
  using CpuOp::CpuOp;

  void compute_outputs(const OpCall& call) const override {
    const auto& xyz = get_coordinate_input(call, 0, "xyz", kAnySize, 3);
    const auto& neighbors = call.get_index_input(1, "neighbors", {kAnySize, kAnySize}, xyz.dim_size(0));
    const int64_t point_count = neighbors.dim_size(0);
    const int64_t k = neighbors.dim_size(1);
    OpCall::check_argument(k > 0, "neighbors has 0 columns, expected at least 1");
    compute_local_pca(call, get_data(xyz), {get_data<int32_t>(neighbors), point_count, k},
                      call.allocate_output<float>(0, {point_count, 3}),
                      call.allocate_output<float>(1, {point_count, 3}),
                      call.allocate_output<float>(2, {point_count, 3}));
  }
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaLocalShape", LocalShapeOp)
    .Input("xyz: float")
    .Input("neighbors: int32")
    .Output("centroid: float")
    .Output("eigenvalues: float")
    .Output("normal: float");

// Returns input `index` as a neighbor graph. Throws unless it is (point_count, k) with indices in [0, point_count).
NeighborGraph get_neighbor_graph(const OpCall& call, int index, int64_t point_count) {
  const auto& neighbors = call.get_index_input(index, "neighbors", {point_count, kAnySize}, point_count);
  return {get_data<int32_t>(neighbors), point_count, neighbors.dim_size(1)};
}

class GrowRegionsOp : public CpuOp {
 public:
  using CpuOp::CpuOp;

  void compute_outputs(const OpCall& call) const override {
    const auto& values = get_coordinate_input(call, 0, "values", kAnySize, 3);
    const int64_t point_count = get_point_count(values, 0);
    grow_regions(get_data(values), get_neighbor_graph(call, 1, point_count),
                 get_data<int32_t>(call.get_index_input(2, "seeds", {point_count}, point_count)),
                 get_scalar_input<float>(call, 3, "tolerance"), get_scalar_input<bool>(call, 4, "ignore_sign"),
                 call.allocate_output<int32_t>(0, {point_count}));
  }
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaGrowRegions", GrowRegionsOp)
    .Input("values: float")
    .Input("neighbors: int32")
    .Input("seeds: int32")
    .Input("tolerance: float")
    .Input("ignore_sign: bool")
    .Output("regions: int32");

class JoinRegionsOp : public CpuOp {
 public:
  using CpuOp::CpuOp;

  void compute_outputs(const OpCall& call) const override {
    const auto& xyz = get_coordinate_input(call, 0, "xyz", kAnySize, 3);
    const int64_t point_count = get_point_count(xyz, 0);
    const JoinOptions options{get_scalar_input<float>(call, 4, "tolerance"), get_scalar_input<float>(call, 5, "reach"),
                              get_scalar_input<int32_t>(call, 6, "min_size")};
    join_regions(call, get_data(xyz), get_data(get_coordinate_input(call, 1, "colors", point_count, 3)),
                 get_neighbor_graph(call, 2, point_count),
                 get_data<int32_t>(call.get_index_input(3, "grown", {point_count}, point_count)), options,
                 call.allocate_output<int32_t>(0, {point_count}));
  }
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaJoinRegions", JoinRegionsOp)
    .Input("xyz: float")
    .Input("colors: float")
    .Input("neighbors: int32")
    .Input("grown: int32")
    .Input("tolerance: float")
    .Input("reach: float")
    .Input("min_size: int32")
    .Output("regions: int32");

class MergeRegionsOp : public CpuOp {
 public:
  using CpuOp::CpuOp;

  void compute_outputs(const OpCall& call) const override {
    const auto& features = get_coordinate_input(call, 0, "features", kAnySize, kMergeFeatureCount);
    const int64_t point_count = get_point_count(features, 0);
    const double* weights = get_data<double>(call.get_input(2, "weights", {4}));
    const MergeOptions options{weights[0],
                               weights[1],
                               weights[2],
                               weights[3],
                               get_scalar_input<double>(call, 3, "limit"),
                               get_scalar_input<int32_t>(call, 4, "rounds")};
    merge_regions(call, get_data(features), get_neighbor_graph(call, 1, point_count), options,
                  call.allocate_output<int32_t>(0, {point_count}));
  }
};
RANDLA_REGISTER_GEOMETRY_OP("RandlaMergeRegions", MergeRegionsOp)
    .Input("features: float")
    .Input("neighbors: int32")
    .Input("weights: double")
    .Input("limit: double")
    .Input("rounds: int32")
    .Output("regions: int32");

}  // namespace
}  // namespace randla
