#include "checkpoint/quantisation.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <memory>

#include "checkpoint/config.h"
#include "core/weight_format.h"

namespace ratoon {
namespace {

using Scheme = Quantisation::Scheme;

// A field in lower case, which must be one of `choices`. The first stands in for an absent field.
std::string one_of(const Config& config, const std::string& key, const std::vector<std::string>& choices) {
  const auto lower = [](std::string text) {
    for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return text;
  };
  std::string value = lower(config.text(key, choices[0]));
  if (std::ranges::find(choices, value, lower) == choices.end())
    config.refuse(key, fmt::format("must be {}", fmt::join(choices, " or ")));
  return value;
}

int block_rows(const Config& config, const std::string& key) {
  if (!config.has(key)) return Scheme{}.block_rows;
  const std::vector<int> block = config.sizes(key);
  if (block.size() != 2 || block[1] != kScaleBlock)
    config.refuse(key, "must be [ROWS, 128], since FP8 scales must serve 128 inputs each (MXFP8's serve 32)");
  return block[0];
}

void check_nvfp4_group(const Config& config) {
  if (config.size("group_size", kGroup) != kGroup)
    config.refuse("group_size", "must be 16, as in NVFP4 (MXFP4 has 32)");
}

// Qwen's and DeepSeek's.
Scheme fp8_scheme(const Config& config) {
  one_of(config, "fmt", {"e4m3"});
  return {block_rows(config, "weight_block_size"),
          one_of(config, "activation_scheme", {"none", "dynamic", "static"}) != "none"};
}

// Of one of a compressed-tensors config's groups.
Scheme group_scheme(const Config& config, const Config& group) {
  one_of(group.has("format") ? group : config, "format",
         {"float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mixed-precision"});
  const Config weights = group.object("weights");
  if (weights.text("type", "int") != "float") weights.refuse("type", "must be float, for FP8 or NVFP4");
  if (!weights.flag("symmetric", true)) weights.refuse("symmetric", "must be true, without zero points");
  const int bits = weights.size("num_bits", 8);
  if (bits == 4) {
    one_of(weights, "strategy", {"tensor_group"});
    check_nvfp4_group(weights);
    return {};
  }
  if (bits != 8) weights.refuse("num_bits", "must be 8 for FP8, or 4 for NVFP4");
  one_of(weights, "strategy", {"tensor", "channel", "block"});
  const Config inputs = group.object("input_activations");
  return {block_rows(weights, "block_structure"),
          inputs.text("type", "int") == "float" && inputs.size("num_bits", 8) == 8};
}

// Of a whole ModelOpt checkpoint, or of one of its layers.
Scheme modelopt_scheme(const Config& config) {
  const std::string algorithm = one_of(config, "quant_algo",
                                       {"MIXED_PRECISION", "NVFP4", "W4A16_NVFP4", "FP8",
                                        "FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES", "FP8_PB_WO"});
  for (const char* key : {"pre_quant_scale", "has_zero_point"}) {
    if (config.flag(key, false)) config.refuse(key, "must be false");
  }
  if (algorithm.ends_with("nvfp4")) check_nvfp4_group(config);
  return {block_rows(config, "weight_block_size"), algorithm.starts_with("fp8") && algorithm != "fp8_pb_wo"};
}

// Python's re.match. Empty if the expression is malformed.
std::function<bool(const std::string&)> prefix_matcher(const std::string& expression) {
  const auto bytes = [](const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.c_str()); };
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(bytes(expression), expression.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) return {};
  return [code, bytes](const std::string& name) {
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    return pcre2_match(code.get(), bytes(name), name.size(), 0, 0, match.get(), nullptr) >= 0;
  };
}

// The object in a config.json that describes its quantisation, which is empty if there is none.
Config description_in(const Config& model) {
  if (model.has("quantization_config")) return model.object("quantization_config");
  if (model.has("compression_config")) return model.object("compression_config");
  return model.object("text_config").object("quantization_config");
}

}  // namespace

Quantisation Quantisation::read(const std::filesystem::path& folder) {
  const auto read_if_there = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(folder / name, ignored) ? Config::read(folder / name)
                                                           : Config::parse("{}", name);
  };
  const Config config = description_in(read_if_there("config.json"));
  const bool unnamed_modelopt = config.keys().empty() || config.has("quant_algo");
  const std::string method = config.text("quant_method", unnamed_modelopt ? "modelopt" : "");

  Quantisation quantisation;
  if (method == "fp8") {
    quantisation.others_ = fp8_scheme(config);
  } else if (method == "compressed-tensors") {
    quantisation.add_compressed_tensors(config);
  } else if (method.starts_with("modelopt")) {
    const Config own_file = read_if_there("hf_quant_config.json");
    for (const Config& source : {own_file, config})
      quantisation.add_modelopt(source.has("quantization") ? source.object("quantization") : source);
  } else {
    config.refuse("quant_method", "must be fp8, compressed-tensors or modelopt, with FP8 or NVFP4 weights");
  }
  return quantisation;
}

void Quantisation::add_compressed_tensors(const Config& config) {
  one_of(config.object("sparsity_config"), "format", {"dense"});
  if (!config.object("transform_config").object("config_groups").keys().empty())
    config.refuse("transform_config", "must be empty, since rotations and other transforms are not applied");

  const Config groups = config.object("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.object(name);
    if (!group.has("weights")) continue;
    const Scheme scheme = group_scheme(config, group);
    for (const std::string& target : group.texts("targets")) {
      if (target.starts_with("re:")) {
        auto matches = prefix_matcher(target.substr(3));
        if (!matches) group.refuse("targets", R"(must have a regular expression after each "re:")");
        by_pattern_[target] = {std::move(matches), scheme};
      } else {
        (target == "Linear" ? others_ : by_name_[target]) = scheme;
      }
    }
  }
}

void Quantisation::add_modelopt(const Config& config) {
  if (config.has("quant_algo")) others_ = modelopt_scheme(config);
  const Config layers = config.object("quantized_layers");
  for (const std::string& name : layers.keys()) by_name_[name] = modelopt_scheme(layers.object(name));
}

Scheme Quantisation::scheme_of(const std::string& module) const {
  if (const auto named = by_name_.find(module); named != by_name_.end()) return named->second;
  for (const auto& [target, pattern] : by_pattern_) {
    if (pattern.first(module)) return pattern.second;
  }
  return others_;
}

}  // namespace ratoon
