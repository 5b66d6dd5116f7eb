// gemmctl's command line. It exits with 1 if a command fails, and with 2 on a
// usage error.

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/prune_command.h"
#include "common/formats/tensor_file.h"

namespace gemmd::cli {
namespace {

using client::Client;
using Command = std::function<absl::Status(Client&)>;

template <typename Value, typename Target>
CLI::Option* AddChoiceOption(CLI::App& app, const std::string& flag,
                             Target& target,
                             const std::map<std::string, Value>& choices) {
  const auto set_target = [&target, choices](const std::string& name) {
    target = choices.at(name);
  };
  return app.add_option_function<std::string>(flag, set_target)
      ->check(CLI::IsMember(choices));
}

enum class DTypeFilter : uint8_t { kFloats, kAll };

CLI::Option* AddDTypeOption(CLI::App& app, const std::string& flag,
                            std::optional<DType>& target, DTypeFilter filter) {
  std::map<std::string, DType> choices;
  for (const DType dtype : kDTypes) {
    if (filter == DTypeFilter::kAll ||
        (dtype != DType::kI8 && dtype != DType::kI32)) {
      choices.emplace(GetDTypeName(dtype), dtype);
    }
  }
  return AddChoiceOption(app, flag, target, choices);
}

// Validates the output path before the transfer starts.
CLI::Option* AddOutputOption(CLI::App& app, const std::string& flag,
                             std::string& path, const std::string& help) {
  const auto validate_path =
      [](const std::filesystem::path& file) -> std::string {
    const std::filesystem::path suffix = file.extension();
    if (!suffix.empty() && suffix != ".npy" && suffix != ".safetensors") {
      return "unsupported file extension; expected .npy or .safetensors";
    }
    return std::string(SelectSaveMode(file).status().message());
  };
  return app.add_option(flag, path, help)->check(validate_path);
}

void AddConnectionOptions(CLI::App& app, client::ClientOptions& options) {
  app.add_option("--server", options.server, "HOST:PORT [GEMMD_SERVER]")
      ->capture_default_str();
  app.add_flag("--tls", options.tls,
               "Use TLS with the system's CA certificates [GEMMD_TLS=1]");
  app.add_option("--ca-file", options.ca_file,
                 "Use TLS with these CA certificates [GEMMD_CA_FILE]");
  app.add_option("--cert-file", options.cert_file,
                 "Certificate for mutual TLS [GEMMD_CERT_FILE]");
  app.add_option("--key-file", options.key_file,
                 "Private key for mutual TLS [GEMMD_KEY_FILE]");
  app.add_option(
      "--token-file", options.token_file,
      "File with the bearer token [GEMMD_TOKEN_FILE, or GEMMD_TOKEN]");
  app.add_option("--connections", options.connections,
                 "Maximum number of connections");
  app.add_option_function<double>(
         "--timeout",
         [&](double seconds) { options.timeout = absl::Seconds(seconds); },
         "Timeout per call in seconds, including retries (300)")
      ->check(CLI::PositiveNumber);
}

// The options shared by matmul and bench.
void AddSharedMatmulOptions(CLI::App& app, MatmulOptions& options) {
  app.add_flag("--trans-b", options.trans_b,
               "B is [n, k], as in torch.nn.Linear");
  AddDTypeOption(app, "--out-dtype", options.out_dtype, DTypeFilter::kAll)
      ->description("D's type");
  AddChoiceOption<Precision>(
      app, "--precision", options.precision,
      {{"full", Precision::kFull}, {"tf32", Precision::kTF32}})
      ->description("Precision of f32 multiplication");
  app.add_option("--split-k", options.split_k, "Number of split-K partitions");
  app.add_option("--top-k", options.top_k,
                 "Return only this many of each row's largest values");
}

void AddEpilogueOptions(CLI::App& app, MatmulFlags& flags) {
  using enum Activation;
  app.add_option("--alpha", flags.options.alpha, "Scales the product (1)");
  app.add_option("--beta", flags.options.beta, "Scales C");
  app.add_option("-c,--c", flags.c, "File with C; needs --beta");
  app.add_option("--bias", flags.bias, "File or @NAME, added to each row");
  app.add_option("--scale-a", flags.scale_a, "File or @NAME, for fp8 and int8");
  app.add_option("--scale-b", flags.scale_b, "File or @NAME, for fp8 and int8");
  AddChoiceOption<Activation>(app, "--activation", flags.options.activation,
                              {{"none", kNone},
                               {"relu", kRelu},
                               {"gelu", kGelu},
                               {"gelu_tanh", kGeluTanh},
                               {"silu", kSilu}})
      ->description("Activation function, applied last");
}

// Holds the parsed flag values and the selected command.
class CommandLine {
 public:
  explicit CommandLine(CLI::App& app) {
    app.require_subcommand(1)->fallthrough();
    app.set_version_flag("--version", "gemmctl " GEMMD_VERSION);
    AddConnectionOptions(app, options_);
    AddMatmulCommand(app);
    CLI::App& weights = *app.add_subcommand("weights", "Manage weights");
    weights.require_subcommand(1);
    AddPutCommand(weights);
    AddGetListDeleteCommands(weights);
    AddPruneCommand(weights);
    AddCommand(app, "status", "Describe the daemon", RunStatusCommand);
    AddBenchCommand(app);
  }

  absl::Status RunCommand() const {
    absl::StatusOr<Client> client = Client::Create(options_);
    return client.ok() ? command_(*client) : client.status();
  }

 private:
  CLI::App& AddCommand(CLI::App& parent, const std::string& name,
                       const std::string& help, const Command& command) {
    return *parent.add_subcommand(name, help)->callback([this, command] {
      command_ = command;
    });
  }

  void AddMatmulCommand(CLI::App& parent) {
    CLI::App& app =
        AddCommand(parent, "matmul", "Multiply two matrices",
                   [this](Client& c) { return RunMatmulCommand(c, matmul_); });
    app.add_option("a", matmul_.a, ".npy or .safetensors file")->required();
    app.add_option("b", matmul_.b, "File, or @NAME of a weight")->required();
    AddOutputOption(app, "-o,--output", matmul_.output, "File for D")
        ->required();
    app.add_option("--pin", matmul_.pinned_version, "Pin B to this version");
    AddDTypeOption(app, "--dtype", matmul_.dtype, DTypeFilter::kFloats)
        ->description("Round the files of A and B to this type");
    app.add_flag("--round-a", matmul_.options.round_a,
                 "Have the daemon round an f32 A to B's type");
    app.add_flag("--trans-a", matmul_.options.trans_a, "A is [k, m]");
    AddSharedMatmulOptions(app, matmul_.options);
    CLI::Option* indices = AddOutputOption(app, "--indices", matmul_.indices,
                                           "File for the top-k column indices");
    app.get_option("--top-k")->needs(indices->needs("--top-k"));
    AddEpilogueOptions(app, matmul_);
  }

  void AddPutCommand(CLI::App& weights) {
    CLI::App& app = AddCommand(
        weights, "put", "Store a weight, or all tensors of a checkpoint",
        [this](Client& c) { return RunPutCommand(c, put_); });
    app.add_option("arguments", put_.positional_args,
                   "NAME FILE, or a checkpoint")
        ->required();
    app.add_option_function<std::string>(
        "--prefix", [this](const std::string& text) { put_.prefix = text; },
        "Name each checkpoint tensor this prefix plus its own name");
    app.add_flag("--overwrite", put_.overwrite,
                 "Allow a checkpoint to replace existing versions");
    AddDTypeOption(app, "--dtype", put_.dtype, DTypeFilter::kFloats)
        ->description(
            "Round to this type; a checkpoint's integer tensors are unchanged");
  }

  void AddGetListDeleteCommands(CLI::App& weights) {
    CLI::App& get = AddCommand(
        weights, "get", "Save a weight",
        [this](Client& c) { return RunGetCommand(c, weight_, output_); });
    get.add_option("name", weight_.name)->required();
    AddOutputOption(get, "-o,--output", output_, "Output file")->required();
    get.add_option("--pin", weight_.version, "The version to get");
    AddCommand(weights, "list", "Print each name, shape and version",
               [this](Client& c) { return RunListCommand(c, prefix_); })
        .add_option("--prefix", prefix_, "Only names that start with this");
    AddCommand(weights, "delete", "Remove weights",
               [this](Client& c) { return RunDeleteCommand(c, names_); })
        .add_option("names", names_)
        ->required();
  }

  void AddPruneCommand(CLI::App& weights) {
    AddCommand(weights, "prune",
               "Remove version files that no weight refers to",
               [this](Client& c) { return RunPruneCommand(c, prune_mode_); })
        .add_flag_callback(
            "--dry-run", [this] { prune_mode_ = client::PruneMode::kDryRun; },
            "List the files without removing them");
  }

  void AddBenchCommand(CLI::App& parent) {
    CLI::App& app =
        AddCommand(parent, "bench", "Generate load on the daemon",
                   [this](Client& c) { return RunBenchCommand(c, bench_); });
    const auto add_positive_option = [&](const char* flag, auto& value,
                                         const char* help) {
      return app.add_option(flag, value, help)
          ->check(CLI::PositiveNumber.description(""))
          ->capture_default_str();
    };
    add_positive_option("--callers", bench_.caller_count,
                        "Number of concurrent calls");
    add_positive_option("--seconds", bench_.seconds, "Duration of the run");
    add_positive_option("-m,--rows", bench_.m, "Rows in each call");
    app.add_option("--weight", bench_.weight, "Use this weight as B")
        ->excludes(
            add_positive_option("-n,--columns", bench_.n,
                                "Columns of a random B"),
            add_positive_option("-k,--depth", bench_.k,
                                "Inner dimension k of a random B"),
            AddDTypeOption(app, "--dtype", bench_.dtype, DTypeFilter::kAll)
                ->description("Type of a random B (bf16)"),
            app.add_flag("--send-b", bench_.send_b,
                         "Send B inline in each call instead of storing it"));
    AddSharedMatmulOptions(app, bench_.options);
  }

  client::ClientOptions options_ = client::ClientOptions::FromEnvironment();
  MatmulFlags matmul_;
  PutFlags put_;
  BenchFlags bench_;
  client::WeightRef weight_;
  std::string output_;
  std::string prefix_;
  std::vector<std::string> names_;
  client::PruneMode prune_mode_ = client::PruneMode::kRemove;
  Command command_;
};

}  // namespace
}  // namespace gemmd::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only an invalid flag table throws.
int main(int argc, char** argv) {
  CLI::App app("The command-line client of gemmd.", "gemmctl");
  gemmd::cli::CommandLine command_line(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const absl::Status status = command_line.RunCommand();
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "gemmctl: %s (%s)\n", status.message(),
                absl::StatusCodeToString(status.code()));
  return 1;
}
