#include "server/dialects/body.h"

#include <algorithm>
#include <cmath>

namespace ratoon {
namespace {

// Each step from `from` down to `target`, the last one first.
bool find_steps(const Json& from, const Json* target, std::vector<Json>& steps) {
  if (&from == target) return true;
  if (!from.is_structured()) return false;
  std::size_t index = 0;
  for (auto child = from.begin(); child != from.end(); ++child, ++index) {
    if (!find_steps(*child, target, steps)) continue;
    steps.push_back(from.is_object() ? Json(child.key()) : Json(index));
    return true;
  }
  return false;
}

}  // namespace

BodyValue BodyValue::operator[](const char* key) const {
  if (missing_ != nullptr || (value_->is_null() && value_ != body_)) return *this;
  if (!value_->is_object()) reject("an object");
  BodyValue member = *this;
  if (const auto found = value_->find(std::string_view(key)); found != value_->end()) {
    member.value_ = &*found;
  } else {
    member.missing_ = key;
  }
  return member;
}

std::vector<BodyValue> BodyValue::elements() const {
  if (!*this) return {};
  if (!value_->is_array()) reject("an array");
  std::vector<BodyValue> all(value_->size(), *this);
  for (std::size_t i = 0; i < all.size(); ++i) all[i].value_ = &(*value_)[i];
  return all;
}

const Json& BodyValue::json() const {
  if (!*this) field().reject("is required");
  return *value_;
}

const Json& BodyValue::object() const {
  if (!is_object()) reject("an object");
  return *value_;
}

const std::string& BodyValue::string() const {
  if (!is_string()) reject("a string");
  return value_->get_ref<const std::string&>();
}

std::string BodyValue::string_or(std::string_view fallback) const {
  return *this ? string() : std::string(fallback);
}

std::optional<bool> BodyValue::boolean() const {
  if (!*this) return {};
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

std::optional<double> BodyValue::number() const {
  if (!*this) return {};
  if (!value_->is_number()) reject("a number");
  return value_->get<double>();
}

std::optional<int> BodyValue::integer(int least, int most) const {
  constexpr int kGreatest = std::numeric_limits<int>::max();
  if (!*this) return {};
  if (value_->is_number()) {
    const double value = std::min<double>(value_->get<double>(), kGreatest);
    if (value == std::floor(value) && value >= least && value <= most) return static_cast<int>(value);
  }
  reject(most == kGreatest ? fmt::format("an integer of at least {}", least)
                           : fmt::format("an integer from {} to {}", least, most));
}

void BodyValue::reject(std::string_view expected) const {
  if (missing_ != nullptr) field().reject("is required");
  field().reject("must be {}, got {}", expected, excerpt(*value_));
}

Field BodyValue::field() const {
  std::vector<Json> steps;
  find_steps(*body_, value_, steps);
  Field place("request");
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    place = step->is_string() ? place[step->get<std::string>()] : place[step->get<std::size_t>()];
  }
  return missing_ != nullptr ? place[missing_] : place;
}

}  // namespace ratoon
