#pragma once

#include <string>

#include "pretrained/pretrained.h"
#include "ratoon/decide.h"
#include "text/field.h"

namespace ratoon {

// All that decides a probability, other than the question and the context. A stored file keeps one, so that
// it is never used with another.
struct Provenance {
  std::string model;  // its name, for messages alone
  std::string fingerprint;
  Json settings = Json::object();  // strings, by the name of their flag

  // Fetches the weights if it must.
  static Provenance of(const Pretrained& checkpoint, const EngineOptions& engine,
                       const DecideOptions& options);

  static Provenance parse(const Json& json, const Field& field);
  Json to_json() const;

  // Throws an InputError that starts with `file` and names the difference.
  void require_same(const Provenance& now, std::string_view file) const;
};

// A setting that is added here needs its old value in Provenance::parse, for the files that lack it.
Json settings_of(const EngineOptions& engine, const DecideOptions& options);

}  // namespace ratoon
