#include "decide/provenance.h"

#include "decide/names.h"
#include "engine/status.h"
#include "pretrained/fingerprint.h"
#include "text/unicode.h"

namespace ratoon {

Json settings_of(const EngineOptions& engine, const DecideOptions& options) {
  Json settings = Json::object();
  const auto note = [&](const char* flag, auto value, auto usual) {
    if (value != usual) settings[flag] = name_of(value);
  };
  note("--weights", engine.weights, WeightMode::automatic);
  note("--kv-cache", engine.kv_cache, KvCache::automatic);
  note("--layout", options.layout, PromptLayout::context_first);
  note("--prompt-format", options.prompt_format, PromptFormat::delimited);
  note("--answer-encoding", options.answer_encoding, AnswerEncoding::letters);
  if (options.debias) settings["--debias --max-rotations"] = std::to_string(options.max_rotations);
  if (options.temperature != 1) settings["temperature"] = fmt::format("{}", options.temperature);
  return settings;
}

Provenance Provenance::of(const Pretrained& checkpoint, const EngineOptions& engine,
                          const DecideOptions& options) {
  return {checkpoint.name, ratoon::fingerprint(checkpoint), settings_of(engine, options)};
}

Provenance Provenance::parse(const Json& json, const Field& field) {
  field.require_object(json);
  Provenance provenance{field["model"].string(field.member(json, "model")),
                        field["fingerprint"].string(field.member(json, "fingerprint")),
                        field.member(json, "settings")};
  field["settings"].require_object(provenance.settings);
  for (const auto& [flag, value] : provenance.settings.items()) field["settings"][flag].string(value);
  return provenance;
}

Json Provenance::to_json() const {
  return {{"model", repair_utf8(model)}, {"fingerprint", fingerprint}, {"settings", settings}};
}

void Provenance::require_same(const Provenance& now, std::string_view file) const {
  if (fingerprint != now.fingerprint) {
    fail(
        "{}: was made for another model: the weights, tokenizer or chat template of {} differ from those of "
        "{}",
        file, now.model, model == now.model ? "that name at the time" : model);
  }
  const auto spelled = [](const Json& flags) {
    std::string text;
    for (const auto& [flag, value] : flags.items()) {
      text += fmt::format("{}{} {}", text.empty() ? "" : " ", flag, value.get<std::string>());
    }
    return text.empty() ? "the default flags" : "`" + text + "`";
  };
  // Whatever the order of their keys.
  if (nlohmann::json(settings) == nlohmann::json(now.settings)) return;
  fail("{}: was made with {}, but this run has {}, which gives other probabilities", file, spelled(settings),
       spelled(now.settings));
}

void check_stored_format(const Json& file, const Field& root, std::string_view format, int newest_version) {
  if (!file.is_object() || file.value("format", Json()) != format) {
    root.reject(R"(is another kind of file: its "format" must be "{}")", format);
  }
  const Json& version = root.member(file, "version");
  if (!version.is_number_integer() || version < 1) {
    root["version"].reject("must be a positive integer, got {}", excerpt(version));
  }
  if (version > newest_version) {
    root.reject("has version {}, and this program reads up to {}; use a newer Ratoon", excerpt(version),
                newest_version);
  }
}

}  // namespace ratoon
