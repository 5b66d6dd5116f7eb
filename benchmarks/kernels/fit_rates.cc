// Reads the CSV of bench_plans from stdin, and fits cuda::CostCoefficients by
// simulated annealing so that the configuration with the lowest estimate is the
// fastest. Prints the coefficients in field order. Needs no GPU.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/kernels/plan_times.h"
#include "kernels/cuda/planner/cost_model.h"

namespace gemmd::bench {
namespace {

using ParameterVector =
    std::array<double, sizeof(cuda::CostCoefficients) / sizeof(double)>;
using TimingsByGemm = std::map<cuda::GemmDescriptor, std::vector<ConfigTiming>>;

constexpr int kIterationCount = 15000;

// Estimates within this relative distance of the minimum also count as
// selected, which smooths the loss.
constexpr double kTieTolerance = 0.004;

// Weight of the penalty on a coefficient's log distance from its initial value.
constexpr double kRegularizationWeight = 0.004;

// Launch overhead, which is equal for all configurations and not in the
// estimates.
constexpr double kLaunchCycles = 2500;

class WeightedMean {
 public:
  void AddSample(double value, double weight = 1) {
    sum_ += weight * value;
    weight_sum_ += weight;
  }
  double value() const { return sum_ / weight_sum_; }

 private:
  double sum_ = 0;
  double weight_sum_ = 0;
};

TimingsByGemm ReadTimings(std::istream& csv) {
  TimingsByGemm timings_by_gemm;
  for (std::string line; std::getline(csv, line);) {
    std::istringstream cells(line);
    ConfigTiming timing;
    VisitColumns(timing, [&](const char*, auto& field) {
      double value = 0;
      (cells >> value).ignore();
      field = static_cast<std::remove_reference_t<decltype(field)>>(value);
    });
    // The header row parses as zeros.
    if (timing.microseconds > 0) {
      timings_by_gemm[timing.descriptor].push_back(timing);
    }
  }
  return timings_by_gemm;
}

// The quality of the estimates for one GEMM.
struct FitMetrics {
  double regret;    // log(selected time / best time).
  double variance;  // Of log(estimate / time), weighted to fast configurations.
};

FitMetrics EvaluateFit(const std::vector<ConfigTiming>& timings,
                       const ParameterVector& parameters,
                       double tie_tolerance) {
  const auto coefficients = std::bit_cast<cuda::CostCoefficients>(parameters);
  std::vector<double> estimates;
  estimates.reserve(timings.size());
  double best_us = timings[0].microseconds;
  for (const ConfigTiming& timing : timings) {
    estimates.push_back(EstimateCycles(timing.descriptor, timing.config,
                                       timing.device, coefficients));
    best_us = std::min(best_us, timing.microseconds);
  }
  const double min_estimate =
      *std::min_element(estimates.begin(), estimates.end());
  WeightedMean selected_us;
  WeightedMean error;
  WeightedMean squared_error;
  for (size_t i = 0; i < timings.size(); ++i) {
    selected_us.AddSample(
        timings[i].microseconds,
        std::exp((1 - estimates[i] / min_estimate) / tie_tolerance));
    const double log_ratio =
        std::log((estimates[i] + kLaunchCycles) / timings[i].microseconds);
    const double weight = std::pow(best_us / timings[i].microseconds, 8);
    error.AddSample(log_ratio, weight);
    squared_error.AddSample(log_ratio * log_ratio, weight);
  }
  return {std::log(selected_us.value() / best_us),
          squared_error.value() - error.value() * error.value()};
}

// The quadratic term penalizes one large regret more than several small ones.
// The variance term keeps the estimates valid for unmeasured configurations.
double ComputeLoss(const TimingsByGemm& timings_by_gemm,
                   const ParameterVector& parameters) {
  WeightedMean loss;
  for (const auto& [descriptor, timings] : timings_by_gemm) {
    const auto [regret, variance] =
        EvaluateFit(timings, parameters, kTieTolerance);
    loss.AddSample(regret + 15 * regret * regret + 5 * variance);
  }
  WeightedMean regularization;
  const auto initial_parameters =
      std::bit_cast<ParameterVector>(cuda::CostCoefficients());
  for (size_t i = 0; i < parameters.size(); ++i) {
    regularization.AddSample(
        std::pow(std::log(parameters[i] / initial_parameters[i]), 2));
  }
  return loss.value() + kRegularizationWeight * regularization.value();
}

ParameterVector RunSimulatedAnnealing(const TimingsByGemm& timings_by_gemm,
                                      ParameterVector parameters) {
  std::mt19937 random(1);
  double loss = ComputeLoss(timings_by_gemm, parameters);
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    ParameterVector candidate = parameters;
    std::lognormal_distribution<> factor(0, 0.6 / (1 + iteration % 5));
    for (int i = 0; i <= iteration % 3; ++i) {
      candidate[random() % candidate.size()] *= factor(random);
    }
    const double temperature =
        3e-4 * (kIterationCount - iteration) / kIterationCount;
    const double candidate_loss = ComputeLoss(timings_by_gemm, candidate);
    if (candidate_loss <
        loss + temperature * std::exponential_distribution<>()(random)) {
      parameters = candidate;
      loss = candidate_loss;
    }
  }
  return parameters;
}

void PrintReport(const TimingsByGemm& timings_by_gemm,
                 const ParameterVector& parameters) {
  WeightedMean mean_regret;
  double max_regret = 0;
  for (const auto& [descriptor, timings] : timings_by_gemm) {
    const double regret = EvaluateFit(timings, parameters, 1e-9).regret;
    mean_regret.AddSample(regret);
    if (regret > 0.05) {
      absl::PrintF("%d x %d x %d %s: %.0f%% slower than the best\n",
                   descriptor.m, descriptor.n, descriptor.accumulation_order.k,
                   GetDTypeName(descriptor.accumulation_order.dtype),
                   100 * std::expm1(regret));
    }
    max_regret = std::max(max_regret, regret);
  }
  absl::PrintF(
      "%.1f%% slower than the best configuration on average, and %.1f%% at "
      "worst, with these coefficients:\n",
      100 * std::expm1(mean_regret.value()), 100 * std::expm1(max_regret));
  for (const double coefficient : parameters) {
    absl::PrintF(" %.3g", coefficient);
  }
  absl::PrintF("\n");
}

}  // namespace
}  // namespace gemmd::bench

int main() {
  using gemmd::bench::ParameterVector;
  const gemmd::bench::TimingsByGemm timings_by_gemm =
      gemmd::bench::ReadTimings(std::cin);
  const auto initial_parameters =
      std::bit_cast<ParameterVector>(gemmd::cuda::CostCoefficients());
  gemmd::bench::PrintReport(
      timings_by_gemm,
      gemmd::bench::RunSimulatedAnnealing(timings_by_gemm, initial_parameters));
}
