// The benchmark's workloads and their measurement.

#ifndef GEMMD_BENCHMARKS_SERVICE_WORKLOADS_H_
#define GEMMD_BENCHMARKS_SERVICE_WORKLOADS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "benchmarks/service/benchmark_config.h"
#include "benchmarks/service/csv_report.h"

namespace gemmd::bench {

std::vector<std::string> GetWorkloadNames();

absl::StatusOr<CsvRows> MeasureWorkload(const std::string& name,
                                        const BenchmarkConfig& config);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_WORKLOADS_H_
