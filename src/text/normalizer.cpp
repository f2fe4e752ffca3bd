#include "text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace ratoon {
namespace {

constexpr char32_t kBasicPlaneSize = 0x10000;
constexpr int kLongestDecomposition = 18;  // U+FDFA

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

bool may_combine_backward(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  const bool is_jamo = code >= 0x1160 && code <= 0x11FF;
  return is_jamo || category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC;
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<utf8proc_int32_t>& codes) {
  for (auto first = codes.begin(); first != codes.end();) {
    const auto last = std::ranges::find(first, codes.end(), 0, combining_class);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = std::max(last, first + 1);
  }
}

}  // namespace

Prompt without_space_marks(const Prompt& prompt) {
  Prompt result;
  std::size_t copied = 0;
  for (std::size_t at = 0; (at = prompt.text.find(kSpaceMark, copied)) != std::string::npos;) {
    result.append(prompt, copied, at);
    copied = at + kSpaceMark.size();
    result.append_rewritten(" ", prompt, at, copied);
  }
  result.append(prompt, copied, prompt.text.size());
  return result;
}

Normalizer::Normalizer(NormalForm form) : form_(form), stable_(kBasicPlaneSize) {
  for (char32_t code = 0; code < kBasicPlaneSize; ++code) {
    const std::string text = to_utf8(code);
    stable_[code] =
        is_exempt_from_normalization(code) || (!may_combine_backward(code) && normalize(text) == text);
  }
}

bool Normalizer::is_stable(char32_t code) const {
  return code < kBasicPlaneSize ? stable_[code] : is_exempt_from_normalization(code);
}

std::string Normalizer::normalize(std::string_view text) const {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (form_.compatible ? UTF8PROC_COMPAT : 0) |
                                     (form_.composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  for (std::size_t offset = 0; offset < text.size();) {
    const auto [code, size] = character_at(text, offset);
    std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                               parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    offset += size;
  }
  order_marks(codes);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));

  std::string normal;
  for (const utf8proc_int32_t code : codes) normal += to_utf8(code);
  return normal;
}

// Only a run of unstable characters, with the character before it, can change.
Prompt Normalizer::apply(const Prompt& prompt) const {
  const std::string_view text = prompt.text;
  const auto skip = [&](std::size_t offset, bool stable) {
    while (offset < text.size()) {
      const auto [code, size] = character_at(text, offset);
      if ((code < 0x80 || is_stable(code)) != stable) break;
      offset += size;
    }
    return offset;
  };

  Prompt result;
  std::size_t copied = 0;
  for (std::size_t begin = skip(0, true), end = 0; begin < text.size(); begin = skip(end, true)) {
    end = skip(begin, false);
    if (begin > 0) {
      const Character base = character_before(text, begin);
      if (!is_exempt_from_normalization(base.code)) begin -= base.size;
    }
    const std::string_view run = text.substr(begin, end - begin);
    const std::string normal = normalize(run);
    if (normal == run) continue;
    // A first character that is unchanged may be the markup that ends a special token.
    const std::size_t first = character_at(run, 0).size;
    const std::size_t kept = first < run.size() && normal.starts_with(run.substr(0, first)) ? first : 0;
    result.append(prompt, copied, begin + kept);
    result.append_rewritten(normal.substr(kept), prompt, begin + kept, end);
    copied = end;
  }
  result.append(prompt, copied, text.size());
  return result;
}

}  // namespace ratoon
