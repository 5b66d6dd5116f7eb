// Splits a large matmul into row chunks, each an independent matmul.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_REQUEST_SPLITTER_H_
#define GEMMD_CLIENT_CPP_INTERNAL_REQUEST_SPLITTER_H_

#include <cstdint>
#include <vector>

#include "client/cpp/types.h"
#include "common/tensor/operation.h"

namespace gemmd::client {

// gRPC's throughput peaks at about this message size.
inline constexpr int64_t kRowChunkBytes = 1 << 20;

// Consecutive rows of D: a row range of one matrix, or several whole matrices.
struct RowChunk {
  int64_t first_row = 0;  // Index into the rows of the entire batch.
  int64_t row_count = 0;
};

// Chunks that share their uploads and run concurrently.
struct ChunkGroup {
  std::vector<RowChunk> chunks;
  bool shares_b = true;  // If false, each chunk has its own matrices of B.
};

// A request whose `out` is set, and the result of ValidateOperation() for it.
struct ValidatedRequest {
  MatmulRequest request;
  Operation op;
  bool b_is_vector = false;
  bool b_is_batched_weight = false;

  // False if scale_a is a weight with one value per row, because the protocol
  // cannot reference a row range of it.
  bool is_splittable = true;
};

// Returns groups that cover each row of D once, in order. D must not be empty.
std::vector<ChunkGroup> SplitRequest(const ValidatedRequest& validated);

// Returns the range of a batched B that `chunk` uses.
struct BatchRange {
  int64_t first = 0;
  int64_t count = 1;
};
BatchRange GetBatchRangeOfB(const RowChunk& chunk, const Operation& op);

// Returns the request for `chunk`, whose `out` is that chunk's rows of D. It
// references the memory of `validated`, and of `scratch` if A is transposed.
MatmulRequest MakeChunkRequest(const RowChunk& chunk,
                               const ValidatedRequest& validated,
                               std::vector<std::byte>& scratch);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_REQUEST_SPLITTER_H_
