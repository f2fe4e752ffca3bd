#pragma once

#include <filesystem>

#include "checkpoint/digest.h"
#include "decide/provenance.h"

namespace ratoon {

// What an output of `decide --batch` was made from.
struct RunIdentity {
  Provenance provenance;
  // Digests. A pipe's is empty, as is that of no calibration.
  std::string workflow, calibration, input;
  std::vector<std::string> columns;   // that form the context
  std::vector<std::string> switches;  // flags that change the output's form
  bool is_sample = false;
  std::string limits;  // the flags that say where --truncate cuts; a record may lack them

  static std::string digest_of(std::span<const Question> questions);

  static RunIdentity parse(const Json& json, const Field& field);
  Json to_json() const;
};

// The file beside an output that holds its identity and how far it has got.
std::filesystem::path record_path(const std::filesystem::path& output);
// What a record starts with, and a whole one. Throws InputError for another kind of file.
Json new_record();
Json read_record(const std::filesystem::path& output);

// Of so many of an output's first bytes, or of all if it is shorter.
Digest digest_of_start(const std::filesystem::path& output, std::uint64_t bytes);

}  // namespace ratoon
