#include "common/formats/tied_weights.h"

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/formats/names.h"

namespace gemmd {
namespace {

using TensorsByName =
    absl::flat_hash_map<absl::string_view, const StoredTensor*>;

// The text models whose config class defaults tie_word_embeddings to true in
// Transformers 5.27, separated by spaces. Transformers 4 omitted that value
// from config.json.
constexpr absl::string_view kModelTypesTiedByDefault =
    "albert aya_vision bart bert bert-generation big_bird bigbird_pegasus "
    "biogpt blenderbot blenderbot-small bloom camembert cohere cohere2 "
    "cohere2_vision convbert ctrl data2vec-text deberta deberta-v2 "
    "deepseek_vl distilbert electra ernie ernie4_5 ernie4_5_moe esm falcon "
    "falcon_mamba flaubert florence2 fnet funnel gemma gemma2 gemma3 "
    "gemma3_text gemma3n gemma3n_text gemma4 gemma4_text got_ocr2 gpt2 "
    "gpt_bigcode gpt_neo gpt_neox_japanese ibert internvl jetmoe layoutlm led "
    "lfm2 lfm2_moe lfm2_vl longformer longt5 m2m_100 mamba marian mbart "
    "megatron-bert minicpm3 mistral3 mobilebert modernbert modernbert-decoder "
    "moonshine mpnet mpt mra mt5 mvp nllb-moe nystromformer openai-gpt opt "
    "paligemma pegasus pegasus_x plbart qwen2_5_vl qwen2_vl recurrent_gemma "
    "roberta roberta-prelayernorm roc_bert roformer smollm3 speech_to_text "
    "squeezebert starcoder2 switch_transformers t5 t5gemma tapas trocr umt5 "
    "vaultgemma whisper xglm xlm xlm-roberta xlm-roberta-xl xlnet xmod yoso "
    "zamba zamba2";

// Substrings of the names of the architectures that have a language model head.
constexpr absl::string_view kHeadArchitectures[] = {
    "ForCausalLM", "ForConditionalGeneration",
    "ForMaskedLM", "LMHead",
    "DoubleHeads", "MTModel"};

// The trailing components of a token embedding's name, by descending
// precedence: the head of an encoder-decoder model is tied to the decoder's
// embedding.
constexpr absl::string_view kEmbeddingSuffixes[] = {
    "shared.weight",          "decoder.embed_tokens.weight",
    "embed_tokens.weight",    "wte.weight",
    "word_embeddings.weight", "word_embedding.weight",
    "tok_embeddings.weight",  "tokens_embed.weight",
    "embed_in.weight",        "embeddings.weight",
    "transformer.w.weight"};

// Heads that their stored bias identifies. Where `module` + ".bias" is omitted,
// it is tied to `stored_bias`.
constexpr struct {
  absl::string_view stored_bias;
  absl::string_view module;
} kHeadsWithBias[] = {
    {"cls.predictions.bias", "cls.predictions.decoder"},  // BERT.
    {"predictions.bias", "predictions.decoder"},          // ALBERT.
    {"vocab_projector.bias", "vocab_projector"},          // DistilBERT.
    {"generator_lm_head.bias", "generator_lm_head"},      // ELECTRA.
    {"decoder.bias", "decoder"},                          // ModernBERT.
    {"pred_layer.proj.bias", "pred_layer.proj"},          // XLM.
    {"lm_loss.bias", "lm_loss"},                          // XLNet.
};

// Heads without a bias whose module is not called "lm_head".
constexpr struct {
  absl::string_view model_type;
  absl::string_view module;
} kHeadsByModelType[] = {
    {"biogpt", "output_projection"},
    {"canary", "proj_out"},
    {"cohere_asr", "proj_out"},
    {"git", "output"},
    {"gpt_neox", "embed_out"},
    {"gpt_neox_japanese", "embed_out"},
    {"modernbert-decoder", "decoder"},
    {"moonshine", "proj_out"},
    {"rwkv", "head"},
    {"t5gemma", "lm_head.out_proj"},
    {"t5gemma2", "lm_head.out_proj"},
    {"trocr", "output_projection"},
    {"whisper", "proj_out"},
};

struct LanguageModelHead {
  std::string module;
  const StoredTensor* stored_bias = nullptr;
};

TensorsByName IndexByName(absl::Span<const StoredTensor> tensors) {
  TensorsByName tensors_by_name;
  for (const StoredTensor& tensor : tensors) {
    tensors_by_name.emplace(tensor.name, &tensor);
  }
  return tensors_by_name;
}

bool EndsWithComponents(absl::string_view name, absl::string_view suffix) {
  return absl::ConsumeSuffix(&name, suffix) &&
         (name.empty() || name.back() == '.');
}

// Returns the field that ties the embeddings, or an empty string.
std::string GetTieEvidence(const ModelConfig& config) {
  if (config.tie_word_embeddings) {
    return *config.tie_word_embeddings ? "tie_word_embeddings in config.json"
                                       : "";
  }
  for (const absl::string_view model_type :
       absl::StrSplit(kModelTypesTiedByDefault, ' ')) {
    if (absl::c_linear_search(config.model_types, model_type)) {
      return absl::StrCat("the default of tie_word_embeddings for ",
                          model_type);
    }
  }
  return "";
}

bool ContainsSuffix(const TensorsByName& tensors, absl::string_view suffix) {
  return absl::c_any_of(tensors, [&](const auto& entry) {
    return EndsWithComponents(entry.first, suffix);
  });
}

// Without "architectures", an explicit tie implies that there is a head, except
// in a BERT-style encoder, whose config has the tie with or without a head.
bool HasHeadArchitecture(const ModelConfig& config,
                         const TensorsByName& tensors) {
  if (config.architectures.empty()) {
    return config.tie_word_embeddings == true &&
           !ContainsSuffix(tensors, "embeddings.word_embeddings.weight");
  }
  return absl::c_any_of(kHeadArchitectures, [&](absl::string_view substring) {
    return absl::StrContains(config.architectures.front(), substring);
  });
}

// Returns the head whose weight may have been omitted, or nullopt.
std::optional<LanguageModelHead> FindHead(const ModelConfig& config,
                                          const TensorsByName& tensors) {
  for (const auto& [stored_bias, module] : kHeadsWithBias) {
    if (const auto bias = tensors.find(stored_bias); bias != tensors.end()) {
      return LanguageModelHead{std::string(module), bias->second};
    }
  }
  // In RoBERTa, lm_head is a module of several layers.
  if (tensors.contains("lm_head.dense.weight") &&
      tensors.contains("lm_head.bias")) {
    return LanguageModelHead{"lm_head.decoder", tensors.at("lm_head.bias")};
  }
  if (ContainsSuffix(tensors, "lm_head.weight") ||
      !HasHeadArchitecture(config, tensors)) {
    return std::nullopt;
  }
  for (const auto& [model_type, module] : kHeadsByModelType) {
    if (absl::c_linear_search(config.model_types, model_type)) {
      return LanguageModelHead{std::string(module)};
    }
  }
  // Multimodal models such as LLaVA are saved with a nested causal model.
  if (tensors.contains("language_model.model.embed_tokens.weight")) {
    return LanguageModelHead{"language_model.lm_head"};
  }
  return LanguageModelHead{"lm_head"};
}

// Returns the matrices that match the first suffix that has a match. An
// embedding may be padded beyond vocab_size.
std::vector<const StoredTensor*> FindTokenEmbeddings(
    const ModelConfig& config, absl::Span<const StoredTensor> tensors) {
  std::vector<const StoredTensor*> embeddings;
  for (const absl::string_view suffix : kEmbeddingSuffixes) {
    for (const StoredTensor& tensor : tensors) {
      const Dims& dims = tensor.spec.dims;
      if (EndsWithComponents(tensor.name, suffix) && dims.size() == 2 &&
          dims[0] >= config.vocab_size.value_or(0)) {
        embeddings.push_back(&tensor);
      }
    }
    if (!embeddings.empty()) break;
  }
  return embeddings;
}

// An encoder-decoder model stores "shared.weight" in place of the embeddings of
// its encoder and decoder, independently of tie_word_embeddings.
void AppendSharedEmbeddingTies(absl::Span<const StoredTensor> tensors,
                               std::vector<TiedWeight>& ties) {
  constexpr absl::string_view kSharedSuffix = "shared.weight";
  const auto shared = absl::c_find_if(tensors, [&](const StoredTensor& tensor) {
    return EndsWithComponents(tensor.name, kSharedSuffix);
  });
  if (shared == tensors.end()) return;
  for (const absl::string_view submodule : {"encoder.", "decoder."}) {
    const std::string prefix =
        absl::StrCat(absl::StripSuffix(shared->name, kSharedSuffix), submodule);
    const auto is_layer = [&](const StoredTensor& tensor) {
      absl::string_view name = tensor.name;
      return absl::ConsumePrefix(&name, prefix) &&
             (absl::StartsWith(name, "block.") ||
              absl::StartsWith(name, "layers."));
    };
    if (absl::c_any_of(tensors, is_layer)) {
      ties.push_back({prefix + "embed_tokens.weight", *shared,
                      "the shared embedding of an encoder-decoder model"});
    }
  }
}

}  // namespace

std::vector<TiedWeight> FindMetadataTies(
    const Metadata& metadata, absl::Span<const StoredTensor> tensors) {
  const TensorsByName tensors_by_name = IndexByName(tensors);
  std::vector<TiedWeight> ties;
  for (const auto& [name, source_name] : metadata) {
    // "format": "pt" and "gemmd_format": "1" are never aliases.
    if (absl::EndsWith(name, "format") || tensors_by_name.contains(name))
      continue;
    const auto source = tensors_by_name.find(source_name);
    if (source == tensors_by_name.end()) continue;
    ties.push_back({name, *source->second, "the file's __metadata__"});
  }
  return ties;
}

std::vector<TiedWeight> FindConfigTies(const ModelConfig& config,
                                       absl::Span<const StoredTensor> tensors,
                                       std::vector<std::string>& warnings) {
  const TensorsByName tensors_by_name = IndexByName(tensors);
  std::vector<TiedWeight> ties;
  if (!config.model_types.empty()) AppendSharedEmbeddingTies(tensors, ties);

  const std::string evidence = GetTieEvidence(config);
  const std::optional<LanguageModelHead> head =
      FindHead(config, tensors_by_name);
  if (head && !tensors_by_name.contains(head->module + ".weight")) {
    const std::string name = head->module + ".weight";
    const auto embeddings = FindTokenEmbeddings(config, tensors);
    if (!evidence.empty() && embeddings.size() == 1) {
      ties.push_back({name, *embeddings.front(), evidence});
      if (head->stored_bias != nullptr) {
        ties.push_back({head->module + ".bias", *head->stored_bias, evidence});
      }
    } else {
      warnings.push_back(absl::StrCat(
          QuoteName(name), " is not stored and is not tied: ",
          evidence.empty()
              ? "config.json does not set tie_word_embeddings to true"
              : absl::StrCat("found ", embeddings.size(),
                             " token embeddings, expected 1")));
    }
  }
  std::erase_if(ties, [&](const TiedWeight& tie) {
    return tensors_by_name.contains(tie.name);
  });
  return ties;
}

}  // namespace gemmd
