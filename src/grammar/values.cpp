#include "grammar/values.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "grammar/numbers.h"
#include "grammar/strings.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

class ValueWriter {
 public:
  ValueWriter(Ebnf& ebnf, const SchemaPart& root, Rigor rigor) : ebnf_(ebnf), reader_(root, rigor, ebnf) {}

  // The rule is defined later, so that schemas may nest and recur without the stack growing.
  Phrase value(const Conjunction& schemas, Notation notation = Notation::json) {
    std::vector<const Json*> places;
    for (const SchemaPart& schema : schemas) places.push_back(schema.value);
    std::ranges::sort(places);
    places.erase(std::unique(places.begin(), places.end()), places.end());
    ebnf_.spend(std::ssize(schemas));
    const auto [known, is_new] = rules_.try_emplace({std::move(places), notation});
    if (is_new) waiting_.push_back({known->second = ebnf_.declare(), schemas, notation});
    return known->second;
  }

  void define_rules() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const auto& [rule, schemas, notation] = waiting_.front();
      try {
        ebnf_.define(rule, choices(schemas, notation));
      } catch (const InputError&) {
        if (reader_.is_strict()) throw;
        ebnf_.define(rule, choices({}, notation));
      }
    }
  }

 private:
  struct Waiting {
    Phrase rule;
    Conjunction schemas;
    Notation notation;
  };

  struct Layout {
    Phrase open, separator, close, empty;
  };

  std::vector<Phrase> choices(const Conjunction& schemas, Notation notation) {
    const bool is_arguments = notation == Notation::json_object || notation == Notation::parameters;
    const Spelling spelling = notation == Notation::parameter_value ? Spelling::raw : Spelling::json;
    std::vector<Phrase> all;
    std::map<std::string, int> ways_with;  // by type
    for (const Conjunction& way : reader_.cases(schemas)) {
      if (is_arguments) {
        ++ways_with["object"];
        all.push_back(object(way, notation == Notation::parameters));
      } else if (const auto values = reader_.values(way)) {
        for (const Json* listed : *values) all.push_back(exactly(*listed, spelling));
      } else {
        const std::set<std::string> types = allowed_types(way);
        for (const std::string& type : types) ++ways_with[type];
        if (types.contains("object")) all.push_back(object(way, false));
        if (types.contains("array")) all.push_back(array(way));
        if (types.contains("string")) all.push_back(string(way, spelling));
        if (types.contains("number") || types.contains("integer"))
          all.push_back(number(way, !types.contains("number")));
        if (types.contains("boolean")) all.insert(all.end(), {literal("true"), literal("false")});
        if (types.contains("null")) all.push_back(literal("null"));
      }
    }
    // Near the end of a budget, a mask's time grows with the square of the ways that are still open.
    if (std::max({ways_with["object"], ways_with["array"], ways_with["string"]}) > 1)
      ebnf_.lift_budgets_to_count();
    return all;
  }

  Phrase exactly(const Json& value, Spelling spelling) {
    const bool is_raw = spelling == Spelling::raw && value.is_string();
    const std::string text = is_raw ? value.get<std::string>() : value.dump();
    ebnf_.spend(std::ssize(text));
    return is_raw && text.find(tags::kParameterEnd) != std::string::npos ? ebnf_.any_of({}) : literal(text);
  }

  std::pair<std::int64_t, std::int64_t> counts(const Conjunction& schemas, const std::string& what) {
    std::int64_t least = 0, most = kUnlimited;
    for (const SchemaPart& part : reader_.limits(schemas, "min" + what))
      least = std::max(least, part.count());
    for (const SchemaPart& part : reader_.limits(schemas, "max" + what)) most = std::min(most, part.count());
    if (least == kUnlimited) throw GrammarTooLarge();
    return {least, most};
  }

  Phrase string(const Conjunction& schemas, Spelling spelling) {
    const auto [least, most] = counts(schemas, "Length");
    StringLimits limits{least, most};
    for (const auto& [value, field] : reader_.limits(schemas, "format")) {
      if (const auto pattern = format_pattern(field.string(*value))) limits.patterns.push_back(*pattern);
    }
    for (const auto& [value, field] : reader_.limits(schemas, "pattern")) {
      const std::string& pattern = field.string(*value);
      try {
        parse_regex(pattern, ebnf_);
        limits.patterns.emplace_back(pattern);
      } catch (const InputError& error) {
        if (reader_.is_strict()) field.reject("{}, got {}", error.what(), excerpt(*value));
      }
    }
    return string_phrase(ebnf_, spelling, limits);
  }

  Phrase number(const Conjunction& schemas, bool whole) {
    NumberLimits limits{whole};
    // The nearest number on one side of the bound, as a reader will see it.
    const auto beyond = [&](long double bound, double side) -> long double {
      if (whole) return side > 0 ? std::floor(bound) + 1 : std::ceil(bound) - 1;
      return std::nextafter(static_cast<double>(bound), side * HUGE_VAL);
    };
    for (const auto& part : reader_.limits(schemas, "minimum"))
      limits.least = std::max(limits.least, part.number());
    for (const auto& part : reader_.limits(schemas, "maximum"))
      limits.most = std::min(limits.most, part.number());
    for (const auto& part : reader_.limits(schemas, "exclusiveMinimum")) {
      limits.least = std::max(limits.least, beyond(part.number(), 1));
    }
    for (const auto& part : reader_.limits(schemas, "exclusiveMaximum")) {
      limits.most = std::min(limits.most, beyond(part.number(), -1));
    }
    for (const SchemaPart& part : keyword(schemas, "multipleOf")) {
      if (part.number() == 1)
        limits.whole = true;
      else
        reader_.cannot_enforce(part);
    }
    return number_phrase(ebnf_, limits);
  }

  // Whitespace is a space or a line's indentation at most, so that a model cannot get lost in it.
  Layout layout(std::string_view open, std::string_view close) {
    const Phrase gap = ebnf_.shared("gap", [&] {
      Phrase rule = ebnf_.declare();
      ebnf_.define(rule, {"", R"(" ")", R"("\n" [ \t]{0,32})"}, R"(["{}\[\]0-9tfn\-])");
      return rule;
    });
    return {literal(open) + gap, literal(",") + gap, gap + literal(close), literal(open) + literal(close)};
  }

  // From `least` to `most` of the item, and at least one.
  Phrase separated(const Phrase& item, const Phrase& separator, std::int64_t least, std::int64_t most) {
    return item + ebnf_.repeat(separator + item, std::max<std::int64_t>(least - 1, 0),
                               most < kUnlimited ? most - 1 : most);
  }

  Phrase array(const Conjunction& schemas) {
    // The schemas of each leading element, and last those of all the others.
    std::vector<Conjunction> elements(1);
    for (const SchemaPart& schema : schemas) {
      auto leading = schema.find("prefixItems");
      auto others = schema.find("items");
      if (others && others->value->is_array())
        leading = std::exchange(others, schema.find("additionalItems"));
      const Conjunction first = leading ? leading->elements() : Conjunction{};
      elements.resize(std::max(elements.size(), first.size() + 1), Conjunction(elements.back()));
      ebnf_.spend(std::ssize(elements) * std::ssize(schemas));
      for (std::size_t index = 0; index < elements.size(); ++index) {
        if (index < first.size())
          elements[index].push_back(first[index]);
        else if (others)
          elements[index].push_back(*others);
      }
    }

    const auto [least, most] = counts(schemas, "Items");
    if (least > most) return ebnf_.any_of({});
    const auto [open, comma, close, empty] = layout("[", "]");
    const std::int64_t leading = std::min(std::ssize(elements) - 1, most);
    // From the element at an index on, which is there.
    Phrase rest =
        separated(value(elements.back()), comma, least - leading, most < kUnlimited ? most - leading : most);
    for (std::int64_t index = leading - 1; index >= 0; --index) {
      rest = value(elements[index]) +
             (index + 1 < least ? ebnf_.any_of({comma + rest}) : ebnf_.optional(comma + rest));
    }
    return least > 0 ? open + rest + close : ebnf_.any_of({empty, open + rest + close});
  }

  Phrase member(const Phrase& key, const Conjunction& schemas, bool xml) {
    if (!xml) return key + R"(":" " "?)" + value(schemas);
    return literal(tags::kParameter) + key + literal(">\n") + value(schemas, Notation::parameter_value) +
           literal(fmt::format("\n{}\n", tags::kParameterEnd));
  }

  // The members that the schemas name, in their order, and whether each is required.
  std::vector<std::pair<std::string, bool>> named_members(const Conjunction& schemas) {
    std::vector<std::pair<std::string, bool>> members;
    const auto add = [&](const std::string& name, bool required) {
      ebnf_.spend(std::ssize(name) + std::ssize(members) / 16);
      const auto known = std::ranges::find(members, name, &std::pair<std::string, bool>::first);
      (known == members.end() ? members.emplace_back(name, false) : *known).second |= required;
    };
    for (const auto& [properties, field] : keyword(schemas, "properties")) {
      field.require_object(*properties);
      for (const auto& [name, ignored] : properties->items()) add(name, false);
    }
    for (const SchemaPart& required : keyword(schemas, "required")) {
      for (const auto& [name, field] : required.elements()) add(field.string(*name), true);
    }
    return members;
  }

  Phrase object(const Conjunction& schemas, bool xml) {
    const auto [open, comma, close, empty] = xml ? Layout{} : layout("{", "}");
    const auto members = named_members(schemas);
    const auto [least, most] = counts(schemas, "Properties");
    const std::int64_t required = std::ranges::count(members, true, &std::pair<std::string, bool>::second);
    if (least > std::max<std::int64_t>(required, 1))
      reader_.cannot_enforce(keyword(schemas, "minProperties")[0], "above 1 and the number required");
    if (most < std::ssize(members))
      reader_.cannot_enforce(keyword(schemas, "maxProperties")[0], "below the number of properties");

    // A mask tries each optional member that may come next, against all the others.
    ebnf_.spend(4 * (std::ssize(members) - required) * (std::ssize(members) - required));
    Phrase some = ebnf_.any_of({});  // one member or more
    if (!members.empty()) {
      for (const SchemaPart& part : keyword(schemas, "propertyNames"))
        reader_.cannot_enforce(part, "beside properties");
      bool may_end = true;
      for (auto named = members.rbegin(); named != members.rend(); ++named) {
        const auto& [name, is_required] = *named;
        const Phrase from_here =
            member(exactly(name, xml ? Spelling::raw : Spelling::json), member_schemas(schemas, name), xml) +
            (may_end ? ebnf_.optional(comma + some) : comma + some);
        some = is_required ? ebnf_.any_of({from_here}) : ebnf_.any_of({from_here, some});
        may_end = may_end && !is_required;
      }
    } else if (const Conjunction values = keyword(schemas, "additionalProperties");
               !values.empty() || keyword(schemas, "properties").empty()) {
      const Phrase key = xml ? Phrase(R"([a-zA-Z0-9_.\-]+)") : free_key(keyword(schemas, "propertyNames"));
      some = separated(member(key, values, xml), comma, 1, most);
    }
    return required > 0 || least > 0 ? open + some + close : ebnf_.any_of({empty, open + some + close});
  }

  Phrase free_key(const Conjunction& schemas) {
    std::vector<Phrase> keys;
    for (const Conjunction& way : reader_.cases(schemas)) {
      if (const auto values = reader_.values(way)) {
        for (const Json* listed : *values) {
          if (listed->is_string()) keys.push_back(exactly(*listed, Spelling::json));
        }
      } else if (allowed_types(way).contains("string")) {
        keys.push_back(string(way, Spelling::json));
      }
    }
    if (keys.size() > 1) ebnf_.lift_budgets_to_count();
    return ebnf_.any_of(std::move(keys));
  }

  Ebnf& ebnf_;
  SchemaReader reader_;
  std::map<std::pair<std::vector<const Json*>, Notation>, Phrase> rules_;
  std::deque<Waiting> waiting_;
};

}  // namespace

Phrase schema_phrase(Ebnf& ebnf, const SchemaPart& schema, Rigor rigor, Notation notation) {
  ValueWriter writer(ebnf, schema, rigor);
  Phrase root = writer.value({schema}, notation);
  writer.define_rules();
  return root;
}

}  // namespace ratoon
