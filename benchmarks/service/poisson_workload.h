// The `poisson` workload: latency against offered load, with open-loop
// arrivals.

#ifndef GEMMD_BENCHMARKS_SERVICE_POISSON_WORKLOAD_H_
#define GEMMD_BENCHMARKS_SERVICE_POISSON_WORKLOAD_H_

#include "absl/status/statusor.h"
#include "benchmarks/service/benchmark_config.h"
#include "benchmarks/service/csv_report.h"

namespace gemmd::bench {

absl::StatusOr<CsvRows> MeasurePoisson(const BenchmarkConfig& config);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_POISSON_WORKLOAD_H_
