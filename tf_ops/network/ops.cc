// Registers the network kernels as TensorFlow ops. The inputs of a gradient op begin with those of its forward op.
#include "absl/strings/str_cat.h"
#include "common/adapter.h"
#include "kernels.h"

namespace randla {
namespace {

constexpr int64_t kAnySize = OpCall::kAnySize;
using InferenceContext = tf::shape_inference::InferenceContext;

// The Python wrappers set the static shapes.
absl::Status set_unknown_shapes(InferenceContext* context) {
  for (int i = 0; i < context->num_outputs(); ++i) {
    context->set_output(i, context->UnknownShape());
  }
  return absl::OkStatus();
}

const tf::Tensor& validate_nonempty(const tf::Tensor& tensor, const char* name) {
  if (tensor.NumElements() == 0) {
    throw std::invalid_argument(std::string(name) + " is empty: its shape is " + tensor.shape().DebugString());
  }
  return tensor;
}

// The base class of the network ops. It reads those attributes that the op defines, and validates its inputs.
class NetworkOp : public CpuOp {
 public:
  explicit NetworkOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    const auto read_attribute = [context](const char* name, auto* value) {
      if (context->HasAttr(name)) {
        OP_REQUIRES_OK(context, context->GetAttr(name, value));
      }
    };
    read_attribute("slope", &slope_);
    read_attribute("epsilon", &epsilon_);
    read_attribute("addends", &addend_count_);
    read_attribute("indices", &index_count_);
    read_attribute("scales", &scale_count_);
    read_attribute("depth", &layer_count_);
    read_attribute("input_gradient", &needs_input_gradient_);
    read_attribute("bias_gradient", &needs_bias_gradient_);
    OP_REQUIRES(context,
                slope_ > 0 && slope_ <= 1 && addend_count_ <= 1 && index_count_ <= addend_count_ && layer_count_ <= 2,
                absl::InvalidArgumentError(
                    absl::StrCat("expected slope in (0, 1], indices <= addends <= 1 and depth <= 2, got slope=", slope_,
                                 ", indices=", index_count_, ", addends=", addend_count_, ", depth=", layer_count_)));
  }

 protected:
  // Inputs: x, kernel, bias, addend, index.
  DenseArgs read_dense_args(const OpCall& call) const {
    const tf::Tensor& x = validate_nonempty(call.get_input(0, "x", {kAnySize, kAnySize, kAnySize}), "x");
    const tf::Tensor& kernel = validate_nonempty(call.get_input(1, "kernel", {x.dim_size(2), kAnySize}), "kernel");
    DenseArgs args{x.dim_size(0), x.dim_size(1),    x.dim_size(2), kernel.dim_size(1),
                   get_data(x),   get_data(kernel), slope_,        0,
                   nullptr};
    call.get_input(2, "bias", {args.output_width});
    if (addend_count_) {
      args.addend_point_count =
          call.get_input(3, "addend", {args.batch_size, index_count_ ? kAnySize : args.point_count, args.output_width})
              .dim_size(1);
    }
    if (index_count_) {
      args.addend_indices = get_data<int32_t>(
          call.get_index_input(4, "index", {args.batch_size, args.point_count}, args.addend_point_count));
    }
    return args;
  }

  // Inputs: x, gamma, beta, residual.
  BatchNormArgs read_batch_norm_args(const OpCall& call) const {
    const tf::Tensor& x = validate_nonempty(call.get_input(0, "x", {kAnySize, kAnySize, kAnySize}), "x");
    const int64_t width = x.dim_size(2);
    return {x.NumElements() / width,
            width,
            get_data(x),
            get_data(call.get_input(1, "gamma", {width})),
            get_data(call.get_input(2, "beta", {width})),
            addend_count_ ? get_input_with_shape(call, 3, "residual", x.shape()) : nullptr,
            epsilon_,
            slope_};
  }

  // Returns input 1, the neighbor indices of `points`.
  static BatchedNeighborGraph read_neighbor_graph(const OpCall& call, const tf::Tensor& points) {
    const int64_t batch_size = points.dim_size(0);
    const int64_t point_count = points.dim_size(1);
    const tf::Tensor& neighbors = validate_nonempty(
        call.get_index_input(1, "neighbors", {batch_size, point_count, kAnySize}, point_count), "neighbors");
    if (neighbors.dim_size(2) > kMaxNeighbors) {
      throw std::invalid_argument(
          absl::StrCat("neighbors has ", neighbors.dim_size(2), " columns, expected at most ", kMaxNeighbors));
    }
    return {batch_size, point_count, neighbors.dim_size(2), get_data<int32_t>(neighbors)};
  }

  // Inputs: x, neighbors, kept.
  static MaxPoolArgs read_max_pool_args(const OpCall& call) {
    const tf::Tensor& x = validate_nonempty(call.get_input(0, "x", {kAnySize, kAnySize, kAnySize}), "x");
    const BatchedNeighborGraph graph = read_neighbor_graph(call, x);
    const tf::Tensor& sampled_indices =
        validate_nonempty(call.get_index_input(2, "kept", {graph.batch_size, kAnySize}, graph.point_count), "kept");
    return {graph, sampled_indices.dim_size(1), x.dim_size(2), get_data<int32_t>(sampled_indices), get_data(x)};
  }

  // Inputs: xyz, neighbors, layers.
  PositionEncodingArgs read_encoding_args(const OpCall& call) const {
    const tf::Tensor& xyz = call.get_input(0, "xyz", {kAnySize, kAnySize, 3});
    PositionEncodingArgs args{read_neighbor_graph(call, xyz), get_data(xyz), layer_count_, {}, kEncodingWidth, slope_};
    for (int i = 0; i < layer_count_; ++i) {
      const tf::Tensor& layer =
          validate_nonempty(call.get_input(2 + i, "layer", {args.width + 1, i ? args.width : kAnySize}), "layer");
      args.layers[i] = get_data(layer);
      args.width = layer.dim_size(1);
    }
    return args;
  }

  // Inputs: xyz, neighbors, layers, features, feature_scores, score_kernel.
  AttentivePoolArgs read_attentive_pool_args(const OpCall& call) const {
    const PositionEncodingArgs args = read_encoding_args(call);
    return {args,
            get_data(call.get_input(layer_count_ + 2, "features",
                                    {args.graph.batch_size, args.graph.point_count, args.width})),
            get_data(call.get_input(layer_count_ + 3, "feature_scores",
                                    {args.graph.batch_size, args.graph.point_count, 2 * args.width})),
            get_data(call.get_input(layer_count_ + 4, "score_kernel", {args.width, 2 * args.width}))};
  }

  static const float* get_input_with_shape(const OpCall& call, int index, const char* name,
                                           const tf::TensorShape& shape) {
    return get_data(call.get_input(index, name, {shape.dim_size(0), shape.dim_size(1), shape.dim_size(2)}));
  }

  // Allocates output `output_index` with the shape of input `input_index`.
  static float* allocate_gradient(const OpCall& call, int output_index, int input_index) {
    return call.allocate_output<float>(output_index, call.get_input_shape(input_index));
  }

  std::array<float*, 2> allocate_layer_gradients(const OpCall& call) const {
    return {allocate_gradient(call, 0, 2), layer_count_ > 1 ? allocate_gradient(call, 1, 3) : nullptr};
  }

  float slope_ = 1;
  float epsilon_ = 0;
  int addend_count_ = 0;
  int index_count_ = 0;
  int scale_count_ = 0;
  int layer_count_ = 0;
  bool needs_input_gradient_ = true;
  bool needs_bias_gradient_ = true;
};

#define RANDLA_DEFINE_KERNEL(Kind)                                                   \
  struct Kind##CpuOp : NetworkOp {                                                   \
    using NetworkOp::NetworkOp;                                                      \
    void compute_outputs(const OpCall& call) const override;                         \
  };                                                                                 \
  REGISTER_KERNEL_BUILDER(Name("Randla" #Kind).Device(tf::DEVICE_CPU), Kind##CpuOp); \
  void Kind##CpuOp::compute_outputs(const OpCall& call) const

#define REGISTER_DENSE_OP(name)         \
  REGISTER_OP(name)                     \
      .Attr("slope: float")             \
      .Attr("addends: int >= 0")        \
      .Attr("indices: int >= 0")        \
      .Input("x: float")                \
      .Input("kernel: float")           \
      .Input("bias: float")             \
      .Input("addend: addends * float") \
      .Input("index: indices * int32")  \
      .SetShapeFn(set_unknown_shapes)

REGISTER_DENSE_OP("RandlaDense").Attr("scales: int >= 0").Input("scale: scales * float").Output("y: float");
RANDLA_DEFINE_KERNEL(Dense) {
  const DenseArgs args = read_dense_args(call);
  const float* scale =
      scale_count_ ? get_data(call.get_input(3 + addend_count_ + index_count_, "scale", {args.output_width})) : nullptr;
  dense(call, args, scale, call.get_float_input(2), addend_count_ ? call.get_float_input(3) : nullptr,
        call.allocate_output<float>(0, {args.batch_size, args.point_count, args.output_width}));
}

REGISTER_DENSE_OP("RandlaDenseGrad")
    .Attr("input_gradient: bool")
    .Attr("bias_gradient: bool")
    .Input("y: float")
    .Input("dy: float")
    .Output("dx: float")
    .Output("dkernel: float")
    .Output("dbias: float")
    .Output("daddend: addends * float");
RANDLA_DEFINE_KERNEL(DenseGrad) {
  const DenseArgs args = read_dense_args(call);
  const int next_input = 3 + addend_count_ + index_count_;
  const tf::TensorShape shape{args.batch_size, args.point_count, args.output_width};
  if (!needs_input_gradient_) {
    call.allocate_output<float>(0, {0});
  }
  if (!needs_bias_gradient_) {
    call.allocate_output<float>(2, {0});
  }
  compute_dense_gradient(call, args, get_input_with_shape(call, next_input, "y", shape),
                         get_input_with_shape(call, next_input + 1, "dy", shape),
                         needs_input_gradient_ ? allocate_gradient(call, 0, 0) : nullptr, allocate_gradient(call, 1, 1),
                         needs_bias_gradient_ ? allocate_gradient(call, 2, 2) : nullptr,
                         addend_count_ ? allocate_gradient(call, 3, 3) : nullptr);
}

#define REGISTER_BATCH_NORM_OP(name)      \
  REGISTER_OP(name)                       \
      .Attr("slope: float")               \
      .Attr("epsilon: float")             \
      .Attr("addends: int >= 0")          \
      .Input("x: float")                  \
      .Input("gamma: float")              \
      .Input("beta: float")               \
      .Input("residual: addends * float") \
      .SetShapeFn(set_unknown_shapes)

REGISTER_BATCH_NORM_OP("RandlaBatchNorm").Output("y: float").Output("mean: float").Output("variance: float");
RANDLA_DEFINE_KERNEL(BatchNorm) {
  const BatchNormArgs args = read_batch_norm_args(call);
  batch_norm(call, args, call.allocate_output<float>(0, call.get_input_shape(0)),
             call.allocate_output<float>(1, {args.width}), call.allocate_output<float>(2, {args.width}));
}

REGISTER_BATCH_NORM_OP("RandlaBatchNormGrad")
    .Input("mean: float")
    .Input("variance: float")
    .Input("dy: float")
    .Output("dx: float")
    .Output("dgamma: float")
    .Output("dbeta: float")
    .Output("dresidual: addends * float");
RANDLA_DEFINE_KERNEL(BatchNormGrad) {
  const BatchNormArgs args = read_batch_norm_args(call);
  const int next_input = 3 + addend_count_;
  compute_batch_norm_gradient(call, args, get_data(call.get_input(next_input, "mean", {args.width})),
                              get_data(call.get_input(next_input + 1, "variance", {args.width})),
                              get_input_with_shape(call, next_input + 2, "dy", call.get_input_shape(0)),
                              call.forward_input_or_allocate_output(0, next_input + 2), allocate_gradient(call, 1, 1),
                              allocate_gradient(call, 2, 2), addend_count_ ? allocate_gradient(call, 3, 3) : nullptr);
}

#define REGISTER_MAX_POOL_OP(name) \
  REGISTER_OP(name).Input("x: float").Input("neighbors: int32").Input("kept: int32").SetShapeFn(set_unknown_shapes)

REGISTER_MAX_POOL_OP("RandlaMaxPool").Output("y: float");
RANDLA_DEFINE_KERNEL(MaxPool) {
  const MaxPoolArgs args = read_max_pool_args(call);
  max_pool(call, args, call.allocate_output<float>(0, {args.graph.batch_size, args.sampled_count, args.width}));
}

REGISTER_MAX_POOL_OP("RandlaMaxPoolGrad").Input("y: float").Input("dy: float").Output("dx: float");
RANDLA_DEFINE_KERNEL(MaxPoolGrad) {
  const MaxPoolArgs args = read_max_pool_args(call);
  const tf::TensorShape shape{args.graph.batch_size, args.sampled_count, args.width};
  compute_max_pool_gradient(call, args, get_input_with_shape(call, 3, "y", shape),
                            get_input_with_shape(call, 4, "dy", shape), allocate_gradient(call, 0, 0));
}

#define REGISTER_ENCODING_OP(name, min_layer_count) \
  REGISTER_OP(name)                                 \
      .Attr("slope: float")                         \
      .Attr("depth: int >= " #min_layer_count)      \
      .Input("xyz: float")                          \
      .Input("neighbors: int32")                    \
      .Input("layers: depth * float")               \
      .SetShapeFn(set_unknown_shapes)

REGISTER_ENCODING_OP("RandlaPositionMoments", 0).Output("mean: float").Output("covariance: float");
RANDLA_DEFINE_KERNEL(PositionMoments) {
  const PositionEncodingArgs args = read_encoding_args(call);
  compute_position_moments(call, args, call.allocate_output<float>(0, {args.width}),
                           call.allocate_output<float>(1, {args.width, args.width}));
}

REGISTER_ENCODING_OP("RandlaPositionMomentsGrad", 1).Input("affine: float").Output("dlayers: depth * float");
RANDLA_DEFINE_KERNEL(PositionMomentsGrad) {
  const PositionEncodingArgs args = read_encoding_args(call);
  compute_position_moments_gradient(call, args,
                                    get_data(call.get_input(layer_count_ + 2, "affine", {args.width + 1, args.width})),
                                    allocate_layer_gradients(call).data());
}

#define REGISTER_ATTENTIVE_POOL_OP(name) \
  REGISTER_ENCODING_OP(name, 1).Input("features: float").Input("feature_scores: float").Input("score_kernel: float")

REGISTER_ATTENTIVE_POOL_OP("RandlaAttentivePool").Output("y: float");
RANDLA_DEFINE_KERNEL(AttentivePool) {
  const AttentivePoolArgs args = read_attentive_pool_args(call);
  attentive_pool(call, args, call.allocate_output<float>(0, call.get_input_shape(layer_count_ + 3)));
}

REGISTER_ATTENTIVE_POOL_OP("RandlaAttentivePoolGrad")
    .Input("y: float")
    .Input("dy: float")
    .Output("dlayers: depth * float")
    .Output("dfeatures: float")
    .Output("dfeature_scores: float")
    .Output("dscore_kernel: float");
RANDLA_DEFINE_KERNEL(AttentivePoolGrad) {
  const AttentivePoolArgs args = read_attentive_pool_args(call);
  const tf::TensorShape& shape = call.get_input_shape(layer_count_ + 3);
  compute_attentive_pool_gradient(call, args, get_input_with_shape(call, layer_count_ + 5, "y", shape),
                                  get_input_with_shape(call, layer_count_ + 6, "dy", shape),
                                  allocate_gradient(call, layer_count_, layer_count_ + 2),
                                  allocate_gradient(call, layer_count_ + 1, layer_count_ + 3),
                                  allocate_gradient(call, layer_count_ + 2, layer_count_ + 4),
                                  allocate_layer_gradients(call).data());
}

}  // namespace
}  // namespace randla
