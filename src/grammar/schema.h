#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/ebnf.h"
#include "text/field.h"

namespace ratoon {

// A value in a JSON schema, and where it is.
struct SchemaPart {
  const Json* value;
  Field field;

  // The member of an object.
  std::optional<SchemaPart> find(const std::string& key) const;
  std::vector<SchemaPart> elements() const;
  std::int64_t count() const;  // at most kUnlimited
  long double number() const;
};

// Schemas that must all hold.
using Conjunction = std::vector<SchemaPart>;

// What each of them has under a keyword.
std::vector<SchemaPart> keyword(const Conjunction& schemas, const std::string& name);
// The schemas of an object's member.
Conjunction member_schemas(const Conjunction& schemas, const std::string& name);
// The types that all allow. Where none names any, the types that their keywords are about, or else all.
std::set<std::string> allowed_types(const Conjunction& schemas);

// What to do about a keyword that cannot be enforced.
enum class Rigor {
  strict,   // refuse it
  lenient,  // pass over it
  outline,  // pass over it, and over the limits on strings, numbers and counts too
};

// Reads the keywords that combine schemas.
class SchemaReader {
 public:
  SchemaReader(SchemaPart root, Rigor rigor, Ebnf& budget)
      : root_(std::move(root)), rigor_(rigor), budget_(budget) {}

  // The ways to satisfy the schemas, with $ref, allOf, anyOf and oneOf followed. Each part is an object.
  std::vector<Conjunction> cases(const Conjunction& schemas, int depth = 0);

  // The values that a case lists, if it does.
  std::optional<std::vector<const Json*>> values(const Conjunction& schemas);
  // As `keyword`, for one that an outline leaves out.
  std::vector<SchemaPart> limits(const Conjunction& schemas, const std::string& name) const;
  // Throws InputError if the reader is strict.
  void cannot_enforce(const SchemaPart& part, std::string_view where = "") const;
  bool is_strict() const { return rigor_ == Rigor::strict; }

 private:
  std::vector<Conjunction> cases_of(const SchemaPart& schema, int depth);
  std::vector<Conjunction> choice(const SchemaPart& list, bool exclusive, int depth);
  std::vector<Conjunction> both(const std::vector<Conjunction>& left, const std::vector<Conjunction>& right);
  SchemaPart resolve(const SchemaPart& reference);
  bool is_contradictory(const Conjunction& schemas, bool by_members, int depth);

  SchemaPart root_;
  Rigor rigor_;
  Ebnf& budget_;
};

}  // namespace ratoon
