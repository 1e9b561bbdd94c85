// Registers the CUDA kernels as the GPU kernels of the ops that geometry/ops.cc and network/ops.cc define.
// It includes no CUDA header: the stream is passed as the driver's handle, which every CUDA runtime accepts.
#include <deque>

#include "common/adapter.h"
#include "kernels.h"
#include "tsl/platform/tensor_float_32_utils.h"
#include "xla/stream_executor/stream.h"

// Defined only by the emulator in tests/cuda, whose kernels then replace the CPU's.
extern "C" __attribute__((weak)) bool randla_emulator_has_stream();

namespace randla::cuda {
namespace {

constexpr int64_t kAnySize = OpCall::kAnySize;
const bool kIsEmulated = randla_emulator_has_stream != nullptr;
const char* const kDevice = kIsEmulated ? tf::DEVICE_CPU : tf::DEVICE_GPU;

// One call of an op on the GPU. Indices are in device memory, so only their shapes are validated.
class GpuCall : public OpCall {
 public:
  explicit GpuCall(tf::OpKernelContext* op_context) : OpCall(op_context), op_context_(op_context) {
    const tf::DeviceContext* const device = op_context->op_device_context();
    const bool has_stream = device && device->stream();
    // The default stream is not ordered with TensorFlow's, so a kernel on it would race with the adjacent ops.
    check_argument(kIsEmulated ? randla_emulator_has_stream() : has_stream,
            "TensorFlow gave the op no GPU device context, so there is no stream to use");
    if (has_stream) context.stream = device->stream()->platform_specific_handle().stream;
  }

  LaunchContext context{nullptr, allocate_temporary, this, tsl::tensor_float_32_execution_enabled()};

  template <class T = float>
  const T* read_input(int index, const char* name, std::initializer_list<int64_t> shape) const {
    const tf::Tensor& tensor = get_input(index, name, shape);
    check_argument(tensor.NumElements() > 0, std::string(name) + " is empty");
    check_argument(tensor.dims() < 3 || tensor.NumElements() / tensor.dim_size(2) < 1 << 30,
            std::string(name) + " must have fewer than 2^30 points");
    return get_data<T>(tensor);
  }
  // Reads a float input that has the shape of input `shape_index`, of rank 3.
  const float* read_input_like(int index, const char* name, int shape_index) const {
    return read_input(index, name, {get_size(shape_index, 0), get_size(shape_index, 1), get_size(shape_index, 2)});
  }
  int get_size(int index, int axis) const { return get_input_shape(index).dim_size(axis); }
  float* allocate_output_like(int index, int input_index) const {
    return allocate_output<float>(index, get_input_shape(input_index));
  }

  // Input 1 is the neighbors of the points in input 0.
  Graph read_graph(int max_k) const {
    const int32_t* const neighbors = read_input<int32_t>(1, "neighbors", {get_size(0, 0), get_size(0, 1), kAnySize});
    const int k = get_size(1, 2);
    check_argument(k <= max_k,
                   "a point may have at most " + std::to_string(max_k) + " neighbors, got " + std::to_string(k));
    return {get_size(1, 0), get_size(1, 1), k, neighbors};
  }

  MaxPool read_max_pool() const {
    const float* const x = read_input(0, "x", {kAnySize, kAnySize, kAnySize});
    const int32_t* const sampled_indices = read_input<int32_t>(2, "kept", {get_size(0, 0), kAnySize});
    return {read_graph(64), get_size(2, 1), get_size(0, 2), sampled_indices, x};
  }

  Positions read_positions() const {
    const float* const xyz = read_input(0, "xyz", {kAnySize, kAnySize, 3});
    const int depth = get_attribute<int>("depth");
    check_argument(depth <= 2, "depth must be at most 2, got " + std::to_string(depth));
    Positions positions{read_graph(16), xyz, depth, 7, nullptr, nullptr, read_slope()};
    if (depth == 0) return positions;
    positions.first_layer = read_input(2, "layer", {8, kAnySize});
    const int width = positions.width = get_size(2, 1);
    check_argument(width % 4 == 0 && width >= 8 && width <= 256,
            "a layer's width must be a multiple of 4 from 8 to 256, got " + std::to_string(width));
    if (depth == 2) positions.second_layer = read_input(3, "layer", {width + 1, width});
    return positions;
  }

  Pooling read_pooling() const {
    const Positions positions = read_positions();
    const Graph& graph = positions.graph;
    const int index = positions.depth + 2;
    const int width = positions.width;
    return {positions, read_input(index, "features", {graph.batch_size, graph.point_count, width}),
            read_input(index + 1, "feature_scores", {graph.batch_size, graph.point_count, 2 * width}),
            read_input(index + 2, "score_kernel", {width, 2 * width})};
  }

  BatchNorm read_batch_norm() const {
    const float* const x = read_input(0, "x", {kAnySize, kAnySize, kAnySize});
    const int width = get_size(0, 2);
    const int residual_count = get_attribute<int>("addends");
    check_argument(residual_count <= 1, "there may be at most 1 residual, got " + std::to_string(residual_count));
    return {get_size(0, 0) * get_size(0, 1),
            width,
            x,
            read_input(1, "gamma", {width}),
            read_input(2, "beta", {width}),
            residual_count ? read_input_like(3, "residual", 0) : nullptr,
            get_attribute<float>("epsilon"),
            read_slope()};
  }

  template <class T>
  T get_attribute(const char* name) const {
    T value{};
    check_argument(tf::GetNodeAttr(op_context_->op_kernel().def(), name, &value).ok(),
                   std::string(name) + " is not set");
    return value;
  }

 private:
  float read_slope() const {
    const float slope = get_attribute<float>("slope");
    check_argument(slope > 0 && slope <= 1, "slope must be in (0, 1], got " + std::to_string(slope));
    return slope;
  }

  // TensorFlow reuses freed memory only for later work on the same stream, so it may be freed once the work is queued.
  static void* allocate_temporary(void* allocator, size_t byte_count) {
    GpuCall& call = *static_cast<GpuCall*>(allocator);
    tf::Tensor& tensor = call.temporaries_.emplace_back();
    if (!call.op_context_->allocate_temp(tf::DT_UINT8, {int64_t(byte_count)}, &tensor).ok()) throw std::bad_alloc();
    return tensor.data();
  }

  tf::OpKernelContext* op_context_;
  std::deque<tf::Tensor> temporaries_;
};

template <const char* (*run_kernel)(const GpuCall&)>
struct CudaOp : tf::OpKernel {
  using tf::OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    run_with_error_handling(context, [&] {
      if (const char* error = run_kernel(GpuCall(context))) throw std::invalid_argument(error);
    });
  }
};

#define RANDLA_KERNEL(Kind)                                                                                 \
  const char* run_##Kind(const GpuCall& call);                                                              \
  REGISTER_KERNEL_BUILDER(Name("Randla" #Kind).Device(kDevice).Priority(kIsEmulated), CudaOp<run_##Kind>); \
  const char* run_##Kind(const GpuCall& call)

RANDLA_KERNEL(Knn) {
  const int64_t batch_size = call.get_input(0, "support", {kAnySize, kAnySize, 3}).dim_size(0);
  const int64_t query_count = call.get_input(1, "queries", {batch_size, kAnySize, 3}).dim_size(1);
  const int64_t k = call.get_attribute<int>("k");
  int32_t* const neighbors = call.allocate_output<int32_t>(0, {batch_size, query_count, k});
  if (batch_size * query_count == 0) return nullptr;
  OpCall::check_argument(call.get_size(0, 1) > 0, "there are no points to search");
  return randla_knn(call.context, call.read_input_like(0, "support", 0), call.read_input_like(1, "queries", 1),
                    batch_size, call.get_size(0, 1), query_count, k, neighbors);
}

RANDLA_KERNEL(MaxPool) {
  const MaxPool pool = call.read_max_pool();
  return randla_max_pool(call.context, pool,
                         call.allocate_output<float>(0, {pool.graph.batch_size, pool.sample_count, pool.width}));
}

RANDLA_KERNEL(MaxPoolGrad) {
  const MaxPool pool = call.read_max_pool();
  const std::initializer_list<int64_t> shape{pool.graph.batch_size, pool.sample_count, pool.width};
  return randla_max_pool_grad(call.context, pool, call.read_input(3, "y", shape), call.read_input(4, "dy", shape),
                              call.allocate_output_like(0, 0));
}

RANDLA_KERNEL(PositionMoments) {
  const Positions positions = call.read_positions();
  return randla_position_moments(call.context, positions, call.allocate_output<float>(0, {positions.width}),
                                 call.allocate_output<float>(1, {positions.width, positions.width}));
}

RANDLA_KERNEL(PositionMomentsGrad) {
  const Positions positions = call.read_positions();
  const float* const affine = call.read_input(positions.depth + 2, "affine", {positions.width + 1, positions.width});
  return randla_position_moments_grad(call.context, positions, affine, call.allocate_output_like(0, 2),
                                      positions.depth > 1 ? call.allocate_output_like(1, 3) : nullptr);
}

RANDLA_KERNEL(AttentivePool) {
  const Pooling pooling = call.read_pooling();
  return randla_attentive_pool(call.context, pooling, call.allocate_output_like(0, pooling.positions.depth + 3));
}

RANDLA_KERNEL(AttentivePoolGrad) {
  const Pooling pooling = call.read_pooling();
  const int depth = pooling.positions.depth;
  const float* const y = call.read_input_like(depth + 5, "y", depth + 3);
  const float* const dy = call.read_input_like(depth + 6, "dy", depth + 3);
  return randla_attentive_pool_grad(call.context, pooling, y, dy, call.allocate_output_like(0, 2),
                                    depth > 1 ? call.allocate_output_like(1, 3) : nullptr,
                                    call.allocate_output_like(depth, depth + 2),
                                    call.allocate_output_like(depth + 1, depth + 3),
                                    call.allocate_output_like(depth + 2, depth + 4));
}

RANDLA_KERNEL(BatchNorm) {
  const BatchNorm norm = call.read_batch_norm();
  return randla_batch_norm(call.context, norm, call.allocate_output_like(0, 0), call.allocate_output_like(1, 1),
                           call.allocate_output_like(2, 1));
}

RANDLA_KERNEL(BatchNormGrad) {
  const BatchNorm norm = call.read_batch_norm();
  const int index = norm.residual ? 4 : 3;
  const float* const mean = call.read_input(index, "mean", {norm.width});
  const float* const variance = call.read_input(index + 1, "variance", {norm.width});
  const float* const dy = call.read_input_like(index + 2, "dy", 0);
  return randla_batch_norm_grad(call.context, norm, mean, variance, dy, call.allocate_output_like(0, 0),
                                call.allocate_output_like(1, 1), call.allocate_output_like(2, 2),
                                norm.residual ? call.allocate_output_like(3, 3) : nullptr);
}

}  // namespace
}  // namespace randla::cuda
