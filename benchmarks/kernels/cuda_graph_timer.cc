#include "benchmarks/kernels/cuda_graph_timer.h"

#include <algorithm>
#include <utility>

#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/runtime/cuda_api.h"

namespace gemmd::bench {
namespace {

using cuda::CheckCudaError;

// The target duration of one graph, subject to the GEMM count limits below.
constexpr double kGraphMicroseconds = 500;
constexpr int kMinGemmCount = 2;
constexpr int kMaxGemmCount = 64;

// Returns the peak throughput of one Hopper SM. One full-precision f32
// multiplication costs six bf16 multiplications.
double GetOperationsPerCycle(const Shape& shape) {
  if (shape.dtype == DType::kF64) return 256;
  if (shape.dtype == DType::kF32 && shape.precision == Precision::kFull) {
    return 4096.0 / 6;
  }
  return 8192.0 / static_cast<double>(GetElementSize(shape.dtype));
}

}  // namespace

absl::StatusOr<CudaGraphTimer> CudaGraphTimer::Create(cuda::Mainloop mainloop,
                                                      cuda::Planner planner) {
  CudaGraphTimer timer;
  GEMMD_ASSIGN_OR_RETURN(timer.gpu_, cuda::OpenGpu(0, mainloop));
  GEMMD_ASSIGN_OR_RETURN(timer.backend_, cuda::OpenBackend(0, mainloop));
  if (planner == nullptr) planner = cuda::MakeCachingPlanner(timer.gpu_.spec);
  GEMMD_ASSIGN_OR_RETURN(
      timer.stream_,
      cuda::GpuStream::Create(
          timer.gpu_, {.planner = std::move(planner), .times_kernels = false}));
  for (Event* event : {&timer.start_event_, &timer.end_event_}) {
    cudaEvent_t event_handle = nullptr;
    GEMMD_RETURN_IF_ERROR(
        CheckCudaError(cudaEventCreate(&event_handle), "create an event"));
    event->reset(event_handle);
  }
  return timer;
}

int CudaGraphTimer::GetDeviceAttribute(cudaDeviceAttr attribute) const {
  int value = 0;
  cudaDeviceGetAttribute(&value, attribute, gpu_.ordinal);
  return value;
}

absl::StatusOr<BenchmarkOperands> CudaGraphTimer::CreateOperands(
    const Shape& shape) const {
  return BenchmarkOperands::Create(shape, *backend_, *stream_,
                                   GetDeviceAttribute(cudaDevAttrL2CacheSize));
}

double CudaGraphTimer::GetRooflineMicroseconds(const Shape& shape) const {
  // Clock rates are in kHz, and the memory is double data rate.
  static const double bytes_per_us =
      GetDeviceAttribute(cudaDevAttrMemoryClockRate) / 1e3 * 2 *
      GetDeviceAttribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  static const double sm_cycles_per_us =
      GetDeviceAttribute(cudaDevAttrClockRate) / 1e3 * gpu_.spec.sm_count;
  const auto bytes = static_cast<double>(
      shape.batch_count *
      ((shape.m + shape.n) * shape.k * GetElementSize(shape.dtype) +
       shape.m * shape.n * GetElementSize(shape.out_dtype())));
  const auto operation_count =
      static_cast<double>(2 * shape.batch_count * shape.m * shape.n * shape.k);
  return std::max(
      bytes / bytes_per_us,
      operation_count / GetOperationsPerCycle(shape) / sm_cycles_per_us);
}

absl::StatusOr<CapturedGraph> CudaGraphTimer::CaptureGraph(
    int gemm_count, const std::function<absl::Status(int)>& launch) const {
  CapturedGraph graph = {.gemm_count = gemm_count};
  GEMMD_RETURN_IF_ERROR(CheckCudaError(
      cudaStreamBeginCapture(stream_->handle(), cudaStreamCaptureModeRelaxed),
      "begin graph capture"));
  absl::Status status;
  for (int i = 0; i < graph.gemm_count && status.ok(); ++i) {
    status = launch(i);
  }
  cudaGraph_t captured_graph = nullptr;
  status.Update(
      CheckCudaError(cudaStreamEndCapture(stream_->handle(), &captured_graph),
                     "end graph capture"));
  const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> graph_owner(
      captured_graph, cudaGraphDestroy);
  GEMMD_RETURN_IF_ERROR(status);
  cudaGraphExec_t executable = nullptr;
  GEMMD_RETURN_IF_ERROR(
      CheckCudaError(cudaGraphInstantiate(&executable, captured_graph),
                     "instantiate a graph"));
  graph.executable.reset(executable);
  return graph;
}

absl::StatusOr<CapturedGraph> CudaGraphTimer::CaptureAndVerifyGraph(
    const BenchmarkOperands& operands,
    const std::optional<AccumulationOrder>& accumulation_order,
    const std::function<absl::Status(int)>& launch_gemm) const {
  const auto target_gemm_count = static_cast<int>(std::clamp<double>(
      kGraphMicroseconds / GetRooflineMicroseconds(operands.shape()),
      kMinGemmCount, kMaxGemmCount));
  GEMMD_ASSIGN_OR_RETURN(
      CapturedGraph graph,
      CaptureGraph(
          RoundUp(target_gemm_count, operands.copy_count()),
          [&](int i) { return launch_gemm(i % operands.copy_count()); }));
  GEMMD_RETURN_IF_ERROR(operands.ClearSampledOutput());
  GEMMD_RETURN_IF_ERROR(TimeGraphReplay(graph).status());
  GEMMD_RETURN_IF_ERROR(
      operands.VerifyOutput(accumulation_order, operands.copy_count() - 1));
  return graph;
}

absl::StatusOr<double> CudaGraphTimer::MeasureMicroseconds(
    absl::FunctionRef<absl::Status()> launch) const {
  GEMMD_RETURN_IF_ERROR(
      CheckCudaError(cudaEventRecord(start_event_.get(), stream_->handle()),
                     "record the start event"));
  GEMMD_RETURN_IF_ERROR(launch());
  float elapsed_ms = 0;
  for (const cudaError_t error :
       {cudaEventRecord(end_event_.get(), stream_->handle()),
        cudaStreamSynchronize(stream_->handle()),
        cudaEventElapsedTime(&elapsed_ms, start_event_.get(),
                             end_event_.get())}) {
    GEMMD_RETURN_IF_ERROR(CheckCudaError(error, "measure the elapsed time"));
  }
  return elapsed_ms * 1e3;
}

absl::StatusOr<double> CudaGraphTimer::TimeGraphReplay(
    const CapturedGraph& graph) const {
  GEMMD_ASSIGN_OR_RETURN(
      const double elapsed_us, MeasureMicroseconds([&] {
        return CheckCudaError(
            cudaGraphLaunch(graph.executable.get(), stream_->handle()),
            "replay a graph");
      }));
  return elapsed_us / graph.gemm_count;
}

}  // namespace gemmd::bench
