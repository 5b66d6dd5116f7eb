// Benchmarks gemmd's kernels against cuBLASLt, or against OpenBLAS on a CPU.

#include <cmath>
#include <cstdio>
#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "benchmarks/kernels/baseline_comparison.h"
#include "common/base/status_macros.h"
#include "default_shapes.h"

namespace gemmd::bench {
namespace {

struct Flags {
  std::string shapes_path;
  std::string device = "auto";
};

void PrintGeometricMeans(
    const std::map<std::string, std::vector<double>>& ratios_by_group) {
  for (const auto& [group, ratios] : ratios_by_group) {
    double log_sum = 0;
    for (const double ratio : ratios) log_sum += std::log(ratio);
    absl::FPrintF(stderr, "%s: geometric mean %.3f, lowest %.3f\n", group,
                  std::exp(log_sum / static_cast<double>(ratios.size())),
                  *std::min_element(ratios.begin(), ratios.end()));
  }
}

// Reports a shape that fails, and continues with the next one.
absl::Status BenchmarkShapes(BaselineComparison& comparison,
                             const std::vector<Shape>& shapes) {
  absl::PrintF("%s,ours_us,peer_us,floor_us,ratio\n", kShapeColumns);
  absl::Status status;
  std::map<std::string, std::vector<double>> ratios_by_group;
  for (const Shape& shape : shapes) {
    const absl::StatusOr<GemmTiming> timing = comparison.MeasureShape(shape);
    if (!timing.ok()) {
      absl::FPrintF(stderr, "%s: %s\n", shape.csv_row,
                    timing.status().message());
      status =
          absl::AbortedError("at least one shape failed; see the errors above");
      continue;
    }
    const auto& [gemmd_us, baseline_us, roofline_us] = *timing;
    absl::PrintF("%s,%.2f,%.2f,%s,%.3f\n", shape.csv_row, gemmd_us, baseline_us,
                 roofline_us ? absl::StrFormat("%.2f", *roofline_us) : "",
                 baseline_us / gemmd_us);
    std::fflush(stdout);
    ratios_by_group[shape.csv_row.substr(0, shape.csv_row.find(','))].push_back(
        baseline_us / gemmd_us);
  }
  PrintGeometricMeans(ratios_by_group);
  return status;
}

absl::Status RunBenchmark(const Flags& flags) {
  absl::StatusOr<std::unique_ptr<BaselineComparison>> comparison;
  if (flags.device != "cpu") {
    comparison = CreateCublasLtComparison(flags.device == "portable"
                                              ? cuda::Mainloop::kPortable
                                              : cuda::Mainloop::kFastest);
  }
  const bool uses_cpu =
      flags.device == "cpu" || (flags.device == "auto" && !comparison.ok());
  if (uses_cpu) comparison = CreateOpenBlasComparison();
  GEMMD_RETURN_IF_ERROR(comparison.status());
  GEMMD_ASSIGN_OR_RETURN(const std::vector<Shape> shapes,
                         flags.shapes_path.empty()
                             ? ParseShapes(uses_cpu ? kCpuShapes : kGpuShapes)
                             : ReadShapes(flags.shapes_path));
  return BenchmarkShapes(**comparison, shapes);
}

}  // namespace
}  // namespace gemmd::bench

// NOLINTNEXTLINE(bugprone-exception-escape): only invalid options throw.
int main(int argc, char** argv) {
  gemmd::bench::Flags flags;
  CLI::App app("Benchmarks gemmd's kernels against cuBLASLt or OpenBLAS.");
  app.add_option("--shapes", flags.shapes_path,
                 "CSV file of the shapes to benchmark");
  app.add_option("--device", flags.device,
                 "portable is the CUDA mainloop for GPUs other than Hopper")
      ->check(CLI::IsMember({"auto", "cpu", "cuda", "portable"}));
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = gemmd::bench::RunBenchmark(flags);
  if (!status.ok()) {
    absl::FPrintF(stderr, "bench_kernels: %s\n", status.message());
  }
  return status.ok() ? 0 : 1;
}
