#include "server/services/inference/inference_parameters.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

using Parameter = inference::InferParameter;

// Reads a parameter's value as each type that an option can have.
struct ParameterReader {
  absl::Status MakeError(absl::string_view expected) const {
    return absl::InvalidArgumentError(
        absl::StrFormat("the parameter %s is %s, expected %s", name,
                        QuoteText(value.ShortDebugString()), expected));
  }

  absl::StatusOr<bool> ReadBool() const {
    if (value.has_bool_param()) return value.bool_param();
    return MakeError("a bool");
  }

  absl::StatusOr<int64_t> ReadInteger() const {
    if (value.has_int64_param()) return value.int64_param();
    if (!value.has_uint64_param()) return MakeError("an integer");
    return std::min<uint64_t>(value.uint64_param(), INT64_MAX);
  }

  // Saturates, so that the range check of the option rejects a huge value.
  absl::StatusOr<int> ReadInt32() const {
    GEMMD_ASSIGN_OR_RETURN(const int64_t integer, ReadInteger());
    return std::clamp<int64_t>(integer, INT32_MIN, INT32_MAX);
  }

  // Older clients have no double_param, and send a number as a string.
  absl::StatusOr<double> ReadNumber() const {
    if (value.has_double_param()) return value.double_param();
    if (value.has_int64_param()) return value.int64_param();
    if (value.has_uint64_param()) return value.uint64_param();
    double number = 0;
    if (absl::SimpleAtod(value.string_param(), &number)) return number;
    return MakeError("a number");
  }

  // Reads the name of a value of `type` without its prefix, in any case.
  absl::StatusOr<int> ReadEnum(const google::protobuf::EnumDescriptor& type,
                               absl::string_view default_name,
                               absl::string_view expected) const {
    if (value.string_param() == default_name) return 0;
    const auto* enum_value = type.FindValueByName(absl::AsciiStrToUpper(
        absl::StrCat(type.name(), "_", value.string_param())));
    if (enum_value == nullptr) return MakeError(expected);
    return enum_value->number();
  }

  absl::StatusOr<DType> ReadDType() const {
    if (const auto dtype = ParseDType(value.string_param())) return *dtype;
    return MakeError("the string bf16, f16, f32, f64 or int32");
  }

  absl::StatusOr<WeightReference> ReadWeight() const {
    if (value.has_string_param()) return WeightReference{value.string_param()};
    return MakeError("the name of a weight");
  }

  const std::string& name;
  const Parameter& value;
};

std::string NormalizeName(absl::string_view name) {
  return absl::AsciiStrToLower(
      absl::StrReplaceAll(name, {{"_", ""}, {"-", ""}}));
}

// Returns the field of gemmd.v1.MatmulRequest that `name` spells, apart from
// case and separators, or null. An option that is added to that message is
// therefore never ignored silently here.
const std::string* FindNativeOption(const std::string& name) {
  static const auto* const kOptions = [] {
    auto* options = new absl::flat_hash_map<std::string, std::string>();
    const google::protobuf::Descriptor& type =
        *v1::wire::MatmulRequest::descriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      const std::string field(type.field(i)->name());
      options->emplace(NormalizeName(field), field);
    }
    return options;
  }();
  const auto option = kOptions->find(NormalizeName(name));
  return option == kOptions->end() ? nullptr : &option->second;
}

absl::Status RejectIfNativeOption(const std::string& name) {
  const std::string* option = FindNativeOption(name);
  if (option == nullptr) return absl::OkStatus();
  if (*option != name) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the parameter %s is unknown; the option is spelled %s",
                        QuoteText(name), *option));
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the option %s cannot be set through the Open Inference Protocol; call "
      "gemmd.v1.Gemm/Matmul",
      name));
}

}  // namespace

absl::Status ApplyRequestParameter(const std::string& name,
                                   const Parameter& value,
                                   MatmulRequest& request) {
  const ParameterReader reader = {name, value};
  MatmulOptions& options = request.options;
  for (const OperandId id :
       {OperandId::kBias, OperandId::kScaleA, OperandId::kScaleB}) {
    if (name != GetOperandName(id)) continue;
    GEMMD_ASSIGN_OR_RETURN(request.inputs[id], reader.ReadWeight());
    return absl::OkStatus();
  }
  if (name == "trans_a") {
    GEMMD_ASSIGN_OR_RETURN(options.trans_a, reader.ReadBool());
  } else if (name == "trans_b") {
    GEMMD_ASSIGN_OR_RETURN(options.trans_b, reader.ReadBool());
  } else if (name == "round_a") {
    GEMMD_ASSIGN_OR_RETURN(options.round_a, reader.ReadBool());
  } else if (name == "alpha") {
    GEMMD_ASSIGN_OR_RETURN(options.alpha, reader.ReadNumber());
  } else if (name == "top_k") {
    GEMMD_ASSIGN_OR_RETURN(options.top_k, reader.ReadInt32());
  } else if (name == "split_k") {
    GEMMD_ASSIGN_OR_RETURN(options.split_k, reader.ReadInt32());
  } else if (name == "out_dtype") {
    GEMMD_ASSIGN_OR_RETURN(options.out_dtype, reader.ReadDType());
  } else if (name == "activation") {
    GEMMD_ASSIGN_OR_RETURN(
        const int activation,
        reader.ReadEnum(*v1::Activation_descriptor(), "none",
                        "the string none, relu, gelu, gelu_tanh or silu"));
    options.activation = static_cast<Activation>(activation);
  } else if (name == "precision") {
    GEMMD_ASSIGN_OR_RETURN(const int precision,
                           reader.ReadEnum(*v1::Precision_descriptor(), "full",
                                           "the string full or tf32"));
    options.precision = static_cast<Precision>(precision);
  } else if (name == "timeout") {
    GEMMD_ASSIGN_OR_RETURN(const int64_t microseconds, reader.ReadInteger());
    if (microseconds > 0) {
      request.deadline = GetSteadyTime() + absl::Microseconds(microseconds);
    }
  } else {
    return RejectIfNativeOption(name);
  }
  return absl::OkStatus();
}

absl::Status CheckTensorParameter(const std::string& name) {
  if (name == "shared_memory_region" || name == "classification") {
    return absl::UnimplementedError(absl::StrFormat(
        "gemmd does not support the parameter %s; send tensors in the message, "
        "and request the largest values with the request parameter top_k",
        name));
  }
  const std::string* option = FindNativeOption(name);
  if (option == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the parameter %s is set on a tensor; set %s on the request",
      QuoteText(name), *option));
}

}  // namespace gemmd
