#include "client/cpp/internal/request_splitter.h"

#include <algorithm>
#include <utility>

#include "common/tensor/convert.h"

namespace gemmd::client {
namespace {

// One matmul of a batch with inline B is not split up to this size. Above it,
// uploading B over several connections outweighs the extra round trips. A
// message of this size, with its other fields, fits the minimum value of
// --max-message-bytes.
constexpr int64_t kMaxUnsplitMatmulBytes = 4 * kRowChunkBytes;

// Returns B if it is an inline batch of several matrices, and otherwise null.
const TensorView* GetBatchedInlineB(const MatmulRequest& request,
                                    const Operation& op) {
  const auto* b = std::get_if<TensorView>(&request.b);
  if (b == nullptr || b->spec.dims.size() <= 2) return nullptr;
  return GetElementCount(b->spec.dims) != op.k * op.n ? b : nullptr;
}

// Returns the larger of the request bytes and the response bytes of one row.
int64_t ComputeRowBytes(const MatmulRequest& request, const Operation& op) {
  const int64_t c_bytes =
      request.c ? op.n * GetElementSize(request.c->spec.dtype) : 0;
  const auto* scale = std::get_if<TensorView>(&request.scale_a);
  const int64_t scale_bytes =
      scale != nullptr && GetElementCount(scale->spec.dims) > 1
          ? GetElementSize(scale->spec.dtype)
          : 0;
  const int64_t index_bytes =
      op.options.top_k ? GetElementSize(DType::kI32) : 0;
  return std::max(
      op.k * GetElementSize(request.a.spec.dtype) + c_bytes + scale_bytes,
      op.result_column_count() *
          (GetElementSize(op.result.dtype) + index_bytes));
}

// Returns a view of shape `dims` that starts at element `first` of `view`.
TensorView SliceElements(const TensorView& view, int64_t first, Dims dims) {
  return {{view.spec.dtype, std::move(dims)},
          static_cast<const std::byte*>(view.data) +
              first * GetElementSize(view.spec.dtype)};
}

// Returns `count` matrices of shape `dims` from `batch`. The view has a batch
// dimension only if count > 1.
TensorView SliceBatch(const TensorView& batch, int64_t first, int64_t count,
                      Dims dims) {
  first *= GetElementCount(dims);
  if (count > 1) dims.insert(dims.begin(), count);
  return SliceElements(batch, first, std::move(dims));
}

// Returns `count` columns of a matrix, copied into `scratch`.
TensorView GatherColumns(const TensorView& matrix, int64_t first, int64_t count,
                         std::vector<std::byte>& scratch) {
  const int64_t element_bytes = GetElementSize(matrix.spec.dtype);
  const TensorView submatrix =
      SliceElements(matrix, first, {matrix.spec.dims[0], count});
  scratch.resize(GetByteCount(submatrix.spec));
  GatherTensor({submatrix.spec,
                submatrix.data,
                {matrix.spec.dims[1] * element_bytes, element_bytes}},
               scratch.data());
  return {submatrix.spec, scratch.data()};
}

// Slices A and B of `chunk_request`. Returns the dimensions of its result,
// without the column dimension.
Dims SliceOperands(const RowChunk& chunk, const Operation& op,
                   MatmulRequest& chunk_request,
                   std::vector<std::byte>& scratch) {
  const Broadcast::StridedBatchRange batch_range =
      op.batch.GetRangeFrom(chunk.first_row / op.m);
  const int64_t matmul_count = chunk.row_count / op.m;
  if (auto* b = std::get_if<TensorView>(&chunk_request.b);
      b != nullptr && b->spec.dims.size() > 2) {
    const auto [first, count] = GetBatchRangeOfB(chunk, op);
    *b = SliceBatch(*b, first, count,
                    Dims(b->spec.dims.end() - 2, b->spec.dims.end()));
  }
  chunk_request.options.trans_a = op.options.trans_a;
  chunk_request.a =
      SliceBatch(chunk_request.a, batch_range.a_first_index,
                 batch_range.a_batch_stride * matmul_count,
                 op.options.trans_a ? Dims{op.k, op.m} : Dims{op.m, op.k});
  if (matmul_count > 1) return {matmul_count, op.m};
  const int64_t row = chunk.first_row % op.m;
  chunk_request.a =
      op.options.trans_a
          ? GatherColumns(chunk_request.a, row, chunk.row_count, scratch)
          : SliceElements(chunk_request.a, row * op.k, {chunk.row_count, op.k});
  return {chunk.row_count};
}

}  // namespace

std::vector<ChunkGroup> SplitRequest(const ValidatedRequest& validated) {
  const MatmulRequest& request = validated.request;
  const Operation& op = validated.op;
  const TensorView* batched_b = GetBatchedInlineB(request, op);
  if (!validated.is_splittable) {
    return {{{{0, op.row_count()}}, batched_b == nullptr}};
  }
  const int64_t row_bytes = ComputeRowBytes(request, op);
  const int64_t matmul_bytes =
      op.m * row_bytes + (batched_b != nullptr
                              ? op.k * op.n * GetElementSize(op.input_dtype())
                              : 0);
  const bool splits_by_batch =
      matmul_bytes <=
      (batched_b != nullptr ? kMaxUnsplitMatmulBytes : kRowChunkBytes);
  const int64_t units_per_chunk = std::max<int64_t>(
      1, kRowChunkBytes / (splits_by_batch ? matmul_bytes : row_bytes));

  std::vector<ChunkGroup> groups;
  for (int64_t row = 0; row < op.row_count();) {
    const bool starts_new_b =
        batched_b != nullptr && !splits_by_batch && row % op.m == 0;
    if (groups.empty() || starts_new_b) {
      groups.push_back({.shares_b = batched_b == nullptr || !splits_by_batch});
    }
    const int64_t row_count =
        splits_by_batch
            ? op.m * std::min(units_per_chunk,
                              op.batch.GetRangeFrom(row / op.m).count)
            : std::min(units_per_chunk, op.m - row % op.m);
    groups.back().chunks.push_back({row, row_count});
    row += row_count;
  }
  return groups;
}

BatchRange GetBatchRangeOfB(const RowChunk& chunk, const Operation& op) {
  const Broadcast::StridedBatchRange batch_range =
      op.batch.GetRangeFrom(chunk.first_row / op.m);
  return {batch_range.b_first_index,
          std::max<int64_t>(
              1, batch_range.b_batch_stride * (chunk.row_count / op.m))};
}

MatmulRequest MakeChunkRequest(const RowChunk& chunk,
                               const ValidatedRequest& validated,
                               std::vector<std::byte>& scratch) {
  if (!validated.is_splittable) return validated.request;
  const Operation& op = validated.op;
  MatmulRequest chunk_request = validated.request;
  const Dims dims = SliceOperands(chunk, op, chunk_request, scratch);
  const auto append_column_dim = [&](int64_t column_count) {
    Dims result_dims = dims;
    if (!validated.b_is_vector) result_dims.push_back(column_count);
    return result_dims;
  };
  if (chunk_request.c) {
    chunk_request.c = SliceElements(*chunk_request.c, chunk.first_row * op.n,
                                    append_column_dim(op.n));
  }
  if (auto* scale = std::get_if<TensorView>(&chunk_request.scale_a);
      scale != nullptr && GetElementCount(scale->spec.dims) > 1) {
    *scale = SliceElements(*scale, chunk.first_row, {chunk.row_count});
  }
  chunk_request.out = {
      {op.result.dtype, append_column_dim(op.result_column_count())},
      static_cast<std::byte*>(validated.request.out->data) +
          chunk.first_row * op.result_column_count() *
              GetElementSize(op.result.dtype)};
  return chunk_request;
}

}  // namespace gemmd::client
