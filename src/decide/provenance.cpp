#include "decide/provenance.h"

#include "decide/names.h"
#include "engine/status.h"
#include "pretrained/fingerprint.h"
#include "text/unicode.h"

namespace ratoon {

Json settings_of(const EngineOptions& engine, const DecideOptions& options) {
  return {{"--weights", name_of(engine.weights)},
          {"--kv-cache", name_of(engine.kv_cache)},
          {"--layout", name_of(options.layout)},
          {"--prompt-format", name_of(options.prompt_format)},
          {"--answer-encoding", name_of(options.answer_encoding)},
          {"--debias", options.debias ? "on" : "off"},
          {"--max-rotations", std::to_string(options.debias ? options.max_rotations : 1)},
          {"temperature", fmt::format("{}", options.temperature)}};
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
  for (const auto& [flag, value] : settings.items()) {
    if (!now.settings.contains(flag)) fail("{}: was made with {}, which needs a newer Ratoon", file, flag);
  }
  for (const auto& [flag, value] : now.settings.items()) {
    const std::string stored = settings.value(flag, "unknown");
    if (value == stored) continue;
    fail("{}: was made with {} {}, but this run has {} {}, which gives other probabilities", file, flag,
         stored, flag, value.get<std::string>());
  }
}

}  // namespace ratoon
