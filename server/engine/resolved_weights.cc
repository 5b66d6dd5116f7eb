#include "server/engine/resolved_weights.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/retry_delay.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

// Applies when running requests hold the cache memory that a load needs.
constexpr absl::Duration kCacheFullRetryDelay = absl::Milliseconds(100);

// Returns nothing unless the operand is a weight. Borrows from `request`.
std::optional<WeightQuery> MakeWeightQuery(const MatmulRequest& request,
                                           OperandId id) {
  const auto* reference = request.GetInput<WeightReference>(id);
  if (reference == nullptr) return std::nullopt;
  const WeightUse b_use =
      request.options.trans_b ? WeightUse::kTransposedB : WeightUse::kB;
  return WeightQuery{
      .name = reference->name,
      .version = reference->version,
      .use = id == OperandId::kB ? b_use : WeightUse::kEpilogueOperand,
      .seen_version = reference->seen_version};
}

// Validates `request` against the specs of its weights' files. Blocks on disk.
absl::Status ValidateBeforeLoad(const MatmulRequest& request,
                                WeightManager& weights) {
  InputSpecs specs = GetInputSpecs(request);
  OperandArray<TensorSpec> weight_specs;
  for (const OperandId id : kOperandIds) {
    const auto* reference = request.GetInput<WeightReference>(id);
    if (reference == nullptr) continue;
    const auto file =
        weights.DescribeWeight(reference->name, reference->version);
    if (!file.ok()) return absl::OkStatus();  // The fetch reports the error.
    weight_specs[id] = file->info.spec;
    specs[id] = &weight_specs[id];
  }
  if (request.b_matrices) {
    TensorSpec& b = weight_specs[OperandId::kB];
    GEMMD_ASSIGN_OR_RETURN(b, GetBatchRangeSpec(b, *request.b_matrices));
  }
  return ValidateOperation(specs, request.options).status();
}

MatmulRequest CopyWithoutBuffers(MatmulRequest request) {
  for (Input& input : request.inputs.elements) {
    if (auto* tensor = std::get_if<InlineTensor>(&input)) tensor->buffer = {};
  }
  return request;
}

}  // namespace

std::optional<ResolvedWeights> FindResidentWeights(const MatmulRequest& request,
                                                   WeightManager& weights) {
  ResolvedWeights handles;
  for (const OperandId id : kOperandIds) {
    const std::optional<WeightQuery> query = MakeWeightQuery(request, id);
    if (!query) continue;
    handles[id] = weights.FindWeight(*query);
    if (handles[id] == nullptr) return std::nullopt;
  }
  return handles;
}

void FetchWeights(
    const MatmulRequest& request, WeightManager& weights,
    std::function<void(absl::StatusOr<ResolvedWeights>)> callback) {
  weights.PostMetadataTask([&weights, request = CopyWithoutBuffers(request),
                            callback = std::move(callback)] {
    if (absl::Status status = ValidateBeforeLoad(request, weights);
        !status.ok()) {
      return callback(std::move(status));
    }
    std::vector<OperandId> ids;
    std::vector<WeightQuery> queries;
    for (const OperandId id : kOperandIds) {
      if (const auto query = MakeWeightQuery(request, id)) {
        ids.push_back(id);
        queries.push_back(*query);
      }
    }
    weights.FetchWeights(queries, [ids, callback](auto fetched) {
      if (absl::IsResourceExhausted(fetched.status())) {
        return callback(
            AttachRetryDelay(fetched.status(), kCacheFullRetryDelay));
      }
      if (!fetched.ok()) return callback(fetched.status());
      ResolvedWeights handles;
      for (size_t i = 0; i < ids.size(); ++i) {
        handles[ids[i]] = std::move((*fetched)[i]);
      }
      callback(std::move(handles));
    });
  });
}

absl::StatusOr<TensorSpec> GetBatchRangeSpec(const TensorSpec& b, Range range) {
  const Dims& dims = b.dims;
  const int64_t batch_count =
      dims.size() > 2 ? GetElementCount({dims.data(), dims.size() - 2}) : 0;
  if (range.first < 0 || range.count < 1 ||
      range.count > batch_count - range.first) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "b_matrices (first=%d, count=%d) is out of range for b of %s: expected "
        "a batch of matrices, first >= 0, count >= 1 and first + count <= %d",
        range.first, range.count, ToString(b), batch_count));
  }
  TensorSpec spec = {b.dtype, Dims(dims.end() - 2, dims.end())};
  if (range.count > 1) spec.dims.insert(spec.dims.begin(), range.count);
  return spec;
}

InputSpecs GetInputSpecs(const MatmulRequest& request) {
  InputSpecs specs;
  for (const OperandId id : kOperandIds) {
    if (const auto* tensor = request.GetInput<InlineTensor>(id)) {
      specs[id] = &tensor->spec;
    } else if (const auto* upload = request.GetInput<UploadPtr>(id)) {
      specs[id] = &(*upload)->spec();
    }
  }
  return specs;
}

}  // namespace gemmd
