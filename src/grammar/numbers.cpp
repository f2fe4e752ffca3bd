#include "grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ratoon {
namespace {

constexpr int kWholeDigits = 18;
constexpr int kDecimals = 9;  // of a number with a limit

// A number times ten to the power of its decimals.
using Scaled = __int128_t;

bool is_all(std::string_view digits, char digit) { return digits.find_first_not_of(digit) == digits.npos; }

// The digit strings from `low` to `high`, which are equally long. The point comes after `whole` digits, and
// zeros at the end of the decimals may be left out.
Phrase digits_between(Ebnf& ebnf, const std::string& low, const std::string& high, int whole) {
  if (low.empty()) return {};
  return ebnf.shared(fmt::format("digits {} {} {}", low, high, std::max(whole, -1)), [&] {
    const std::string zeros(low.size() - 1, '0');
    const std::string nines(low.size() - 1, '9');
    std::vector<Phrase> choices(whole <= 0 && is_all(low, '0') ? 1 : 0);
    const auto add = [&](int first, int last, const std::string& rest_low, const std::string& rest_high) {
      if (first > last) return;
      choices.push_back(fmt::format("{}[{:c}-{:c}]", whole == 0 ? "\".\" " : "", first, last) +
                        digits_between(ebnf, rest_low, rest_high, whole - 1));
    };
    if (low[0] == high[0]) {
      add(low[0], low[0], low.substr(1), high.substr(1));
    } else {
      const int tight_low = low.ends_with(zeros) ? 0 : 1;
      const int tight_high = high.ends_with(nines) ? 0 : 1;
      add(low[0], low[0] + tight_low - 1, low.substr(1), nines);
      add(low[0] + tight_low, high[0] - tight_high, zeros, nines);
      add(high[0] - tight_high + 1, high[0], zeros, high.substr(1));
    }
    return ebnf.any_of(std::move(choices));
  });
}

Phrase magnitudes(Ebnf& ebnf, Scaled least, Scaled most, int decimals) {
  if (least > most) return ebnf.any_of({});
  const std::string low = fmt::format("{:0{}}", least, decimals + 1);
  const std::string high = fmt::format("{:0{}}", most, decimals + 1);
  std::vector<Phrase> by_length;
  for (std::size_t size = low.size(); size <= high.size(); ++size) {
    by_length.push_back(digits_between(ebnf, size == low.size() ? low : '1' + std::string(size - 1, '0'),
                                       size == high.size() ? high : std::string(size, '9'),
                                       static_cast<int>(size) - decimals));
  }
  return ebnf.any_of(std::move(by_length));
}

// The least scaled number that a reader finds to be at least `bound`. It reads decimals as a double.
Scaled scaled_at_least(long double bound, int decimals) {
  const long double scale = std::pow(10.0L, decimals);
  const long double limit = std::pow(10.0L, kWholeDigits);
  const long double whole = std::trunc(std::clamp(bound, 1 - limit, limit));
  const long double fraction = std::abs(bound) < limit - 1 ? bound - whole : 0;
  const long double nearest = std::round(fraction * scale);
  const long double value = whole + nearest / scale;
  const bool falls_short = fraction != 0 && (nearest == 0 ? value : static_cast<double>(value)) < bound;
  return static_cast<Scaled>(whole) * static_cast<Scaled>(scale) + static_cast<Scaled>(nearest) +
         (falls_short ? 1 : 0);
}

}  // namespace

Phrase number_phrase(Ebnf& ebnf, const NumberLimits& limits) {
  if (!limits.whole && std::isinf(limits.least) && std::isinf(limits.most)) {
    return ebnf.any_of(
        {number_phrase(ebnf, {.whole = true}) + R"(("." [0-9]{1,17})? ([eE] [+\-]? [0-9]{1,2})?)",
         R"("-0." [0-9]{1,17})"});
  }
  const int decimals = limits.whole ? 0 : kDecimals;
  const Scaled least = scaled_at_least(limits.least, decimals);
  const Scaled most = -scaled_at_least(-limits.most, decimals);
  return ebnf.any_of({magnitudes(ebnf, std::max<Scaled>(least, 0), most, decimals),
                      literal("-") + magnitudes(ebnf, std::max<Scaled>(-most, 1), -least, decimals)});
}

}  // namespace ratoon
