#include "bulk/run_identity.h"

#include "core/open_file.h"
#include "decide/stored_format.h"
#include "decide/workflow_json.h"

namespace ratoon {
namespace {

constexpr std::string_view kRecordFormat = "ratoon-progress";
constexpr int kRecordVersion = 1;

}  // namespace

std::string RunIdentity::digest_of(std::span<const Question> questions) {
  return sha256_hex(questions_json(questions).dump());
}

RunIdentity RunIdentity::parse(const Json& json, const Field& field) {
  const auto text = [&](const std::string& key) { return field[key].string(field.member(json, key)); };
  return {Provenance::parse(field.member(json, "made_with"), field["made_with"]),
          text("workflow_digest"),
          text("calibration_digest"),
          text("input_digest"),
          strings_at(json, field, "columns"),
          strings_at(json, field, "switches"),
          field.member(json, "sample") == true,
          json.contains("limits") ? text("limits") : ""};
}

Json RunIdentity::to_json() const {
  return {{"made_with", provenance.to_json()},
          {"workflow_digest", workflow},
          {"calibration_digest", calibration},
          {"input_digest", input},
          {"columns", columns},
          {"switches", switches},
          {"sample", is_sample},
          {"limits", limits}};
}

std::filesystem::path record_path(const std::filesystem::path& output) {
  return output.string() + ".progress";
}

Json new_record() { return {{"format", kRecordFormat}, {"version", kRecordVersion}}; }

Json read_record(const std::filesystem::path& output) {
  Json record = read_json(record_path(output));
  check_stored_format(record, Field(record_path(output).string()), kRecordFormat, kRecordVersion);
  return record;
}

Digest digest_of_start(const std::filesystem::path& output, std::uint64_t bytes) {
  constexpr std::uint64_t kPiece = 1 << 20;
  OpenFile file = OpenFile::for_reading(output);
  Digest digest;
  for (std::uint64_t done = 0; done < std::min(bytes, file.size()); done += kPiece) {
    digest.add(file.read(std::min(kPiece, bytes - done)));
  }
  return digest;
}

}  // namespace ratoon
