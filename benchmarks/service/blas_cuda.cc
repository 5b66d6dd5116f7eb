#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/service/blas.h"
#include "common/base/core_count.h"

namespace gemmd::bench {
namespace {

void ExitOnError(const char* error_message) {
  if (error_message == nullptr) return;
  absl::FPrintF(stderr, "baseline server error: %s\n", error_message);
  std::_Exit(1);
}
void ExitOnError(cudaError_t code) {
  ExitOnError(code == cudaSuccess ? nullptr : cudaGetErrorString(code));
}
void ExitOnError(cublasStatus_t code) {
  ExitOnError(code == CUBLAS_STATUS_SUCCESS ? nullptr
                                            : cublasGetStatusString(code));
}

// A grow-only device buffer, so that requests allocate nothing after warm-up.
class DeviceBuffer {
 public:
  int64_t capacity() const { return capacity_; }

  void* ReserveBytes(int64_t bytes) {
    if (bytes > capacity_) {
      ExitOnError(cudaFree(memory_));
      ExitOnError(cudaMalloc(&memory_, bytes));
      capacity_ = bytes;
    }
    return memory_;
  }

  const void* CopyFromHost(const TensorView& source, cudaStream_t stream) {
    const int64_t bytes = GetByteCount(source.spec);
    ExitOnError(cudaMemcpyAsync(ReserveBytes(bytes), source.data, bytes,
                                cudaMemcpyHostToDevice, stream));
    return memory_;
  }

 private:
  void* memory_ = nullptr;
  int64_t capacity_ = 0;
};

// The CUDA resources that one request uses. They are never freed.
struct GemmContext {
  cudaStream_t stream = nullptr;
  cublasHandle_t cublas = nullptr;
  DeviceBuffer a, b, d;
};

// One context per core, because a thread spins while it synchronizes its
// stream.
class GemmContextPool {
 public:
  GemmContextPool() : idle_contexts_(GetUsableCoreCount()) {
    for (GemmContext& context : idle_contexts_) {
      ExitOnError(
          cudaStreamCreateWithFlags(&context.stream, cudaStreamNonBlocking));
      ExitOnError(cublasCreate(&context.cublas));
      ExitOnError(cublasSetStream(context.cublas, context.stream));
    }
  }

  // Blocks until a context is idle. Returns the best fit for an A of `bytes`,
  // to minimize reallocation.
  GemmContext AcquireContext(int64_t bytes) {
    std::unique_lock lock(mutex_);
    context_released_.wait(lock, [this] { return !idle_contexts_.empty(); });
    const auto get_fit_rank = [&](const GemmContext& context) {
      return std::pair(context.a.capacity() < bytes, context.a.capacity());
    };
    std::swap(
        idle_contexts_.back(),
        *std::min_element(idle_contexts_.rbegin(), idle_contexts_.rend(),
                          [&](const GemmContext& x, const GemmContext& y) {
                            return get_fit_rank(x) < get_fit_rank(y);
                          }));
    const GemmContext context = idle_contexts_.back();
    idle_contexts_.pop_back();
    return context;
  }

  void ReleaseContext(const GemmContext& context) {
    {
      const std::lock_guard lock(mutex_);
      idle_contexts_.push_back(context);
    }
    context_released_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable context_released_;
  std::vector<GemmContext> idle_contexts_;
};

}  // namespace

std::shared_ptr<const void> MakeResidentMatrix(const TensorView& matrix) {
  void* memory = nullptr;
  ExitOnError(cudaMalloc(&memory, GetByteCount(matrix.spec)));
  ExitOnError(cudaMemcpy(memory, matrix.data, GetByteCount(matrix.spec),
                         cudaMemcpyHostToDevice));
  ExitOnError(cudaDeviceSynchronize());
  return {memory, cudaFree};
}

void RunBlasGemm(const TensorView& a, const TensorView& b,
                 const void* resident_matrix, void* d) {
  static GemmContextPool pool;
  const auto m = static_cast<int>(a.spec.dims[0]);
  const auto n = static_cast<int>(b.spec.dims[0]);
  const auto k = static_cast<int>(b.spec.dims[1]);
  const int64_t d_bytes = GetByteCount({a.spec.dtype, {m, n}});
  const auto type = a.spec.dtype == DType::kBF16 ? CUDA_R_16BF : CUDA_R_32F;
  const float alpha = 1, beta = 0;

  GemmContext context = pool.AcquireContext(GetByteCount(a.spec));
  const void* device_a = context.a.CopyFromHost(a, context.stream);
  const void* device_b = resident_matrix != nullptr
                             ? resident_matrix
                             : context.b.CopyFromHost(b, context.stream);
  void* device_d = context.d.ReserveBytes(d_bytes);
  // cuBLAS is column-major, so it computes D^T = B * A^T.
  ExitOnError(cublasGemmEx(context.cublas, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k,
                           &alpha, device_b, type, k, device_a, type, k, &beta,
                           device_d, type, n, CUBLAS_COMPUTE_32F,
                           CUBLAS_GEMM_DEFAULT));
  ExitOnError(cudaMemcpyAsync(d, device_d, d_bytes, cudaMemcpyDeviceToHost,
                              context.stream));
  ExitOnError(cudaStreamSynchronize(context.stream));
  pool.ReleaseContext(context);
}

}  // namespace gemmd::bench
