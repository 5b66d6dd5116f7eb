// Measures many kernel configurations of each shape, for one or more split-K
// counts. The results determine the rules in kernels/accumulation_order.cc, and
// are the input of fit_rates.

#include <algorithm>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "benchmarks/kernels/baseline_comparison.h"
#include "benchmarks/kernels/cuda_graph_timer.h"
#include "benchmarks/kernels/plan_times.h"
#include "common/base/clock.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/planner/cost_model.h"

namespace gemmd::bench {
namespace {

struct Flags {
  std::string shapes;
  std::vector<int> split_k_values = {0};
  double seconds = 0.2;
  bool is_portable = false;
};

class ConfigSweep {
 public:
  explicit ConfigSweep(Flags flags) : flags_(std::move(flags)) {}

  absl::Status RunSweep() {
    GEMMD_ASSIGN_OR_RETURN(const auto shapes, ReadShapes(flags_.shapes));
    GEMMD_ASSIGN_OR_RETURN(
        timer_,
        CudaGraphTimer::Create(flags_.is_portable ? cuda::Mainloop::kPortable
                                                  : cuda::Mainloop::kFastest,
                               [this](const cuda::GemmDescriptor& descriptor) {
                                 return SelectConfig(descriptor);
                               }));
    ConfigTiming empty_timing;
    std::vector<std::string> names;
    VisitColumns(empty_timing,
                 [&](const char* name, auto) { names.push_back(name); });
    absl::PrintF("%s\n", absl::StrJoin(names, ","));
    for (const Shape& shape : shapes) {
      GEMMD_ASSIGN_OR_RETURN(const BenchmarkOperands operands,
                             timer_.CreateOperands(shape));
      for (const int split_k : flags_.split_k_values) {
        GEMMD_RETURN_IF_ERROR(
            MeasureConfigs(operands, GetAccumulationOrder(shape, split_k)));
      }
    }
    return absl::OkStatus();
  }

 private:
  // The planner callback. The first GEMM of an accumulation order records the
  // descriptor whose configurations are then measured.
  cuda::KernelConfig SelectConfig(const cuda::GemmDescriptor& descriptor) {
    if (!config_.has_value()) descriptor_ = descriptor;
    return config_.has_value() && descriptor == descriptor_
               ? *config_
               : cuda::SelectKernelConfig(descriptor, timer_.gpu().spec);
  }

  double EstimateCycles(const cuda::KernelConfig& config) const {
    return cuda::EstimateCycles(descriptor_, config, timer_.gpu().spec);
  }

  // Measures configurations in order of increasing estimate, with a growing
  // stride, until `flags_.seconds` have elapsed.
  absl::Status MeasureConfigs(const BenchmarkOperands& operands,
                              const AccumulationOrder& accumulation_order) {
    config_.reset();
    if (cuda::SelectKernelFamily(accumulation_order, timer_.gpu().spec) ==
        cuda::KernelFamily::kSimt) {
      return absl::OkStatus();
    }
    GEMMD_RETURN_IF_ERROR(operands.LaunchGemm(accumulation_order, 0));
    std::vector<cuda::KernelConfig> configs =
        cuda::ListKernelConfigs(descriptor_, timer_.gpu().spec);
    std::sort(configs.begin(), configs.end(),
              [&](const auto& x, const auto& y) {
                return EstimateCycles(x) < EstimateCycles(y);
              });
    const TimePoint deadline = GetSteadyTime() + absl::Seconds(flags_.seconds);
    for (size_t i = 0;
         i < configs.size() && GetSteadyTime() < deadline &&
         EstimateCycles(configs[i]) < 2.5 * EstimateCycles(configs[0]);
         i += 1 + i / 25) {
      GEMMD_RETURN_IF_ERROR(
          MeasureConfig(operands, accumulation_order, configs[i]));
    }
    return absl::OkStatus();
  }

  absl::Status MeasureConfig(const BenchmarkOperands& operands,
                             const AccumulationOrder& accumulation_order,
                             const cuda::KernelConfig& config) {
    config_ = config;
    GEMMD_ASSIGN_OR_RETURN(
        const CapturedGraph graph,
        timer_.CaptureAndVerifyGraph(
            operands, accumulation_order, [&](int copy_index) {
              return operands.LaunchGemm(accumulation_order, copy_index);
            }));
    ConfigTiming timing = {descriptor_, config, timer_.gpu().spec};
    GEMMD_ASSIGN_OR_RETURN(timing.microseconds, timer_.TimeGraphReplay(graph));
    std::vector<std::string> cells;
    VisitColumns(timing, [&](const char*, auto value) {
      cells.push_back(absl::StrFormat("%.9g", static_cast<double>(value)));
    });
    absl::PrintF("%s\n", absl::StrJoin(cells, ","));
    std::fflush(stdout);
    return absl::OkStatus();
  }

  Flags flags_;
  CudaGraphTimer timer_;
  cuda::GemmDescriptor descriptor_;
  std::optional<cuda::KernelConfig> config_;
};

}  // namespace
}  // namespace gemmd::bench

// NOLINTNEXTLINE(bugprone-exception-escape): only invalid flag definitions do.
int main(int argc, char** argv) {
  gemmd::bench::Flags flags;
  CLI::App app("Measures the kernel configurations of each shape on the GPU.");
  app.add_option("--shapes", flags.shapes, "CSV file of GEMM shapes")
      ->required();
  app.add_option("--split-k", flags.split_k_values,
                 "Split-K counts; 0 selects the default");
  app.add_option("--seconds", flags.seconds,
                 "Time limit per shape and split-K count");
  app.add_flag("--portable", flags.is_portable, "Use the sm80 kernel");
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = gemmd::bench::ConfigSweep(flags).RunSweep();
  if (!status.ok()) {
    absl::FPrintF(stderr, "bench_plans: %s\n", status.message());
  }
  return status.ok() ? 0 : 1;
}
