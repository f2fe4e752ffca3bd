#include "policy/fast_codec.h"

#include <cmath>
#include <numbers>

#include "checkpoint/config.h"
#include "core/error.h"
#include "text/unicode.h"

namespace ratoon {

FastCodec FastCodec::load(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder, ignored)) {
    fail(
        "action_tokenizer: {} is no folder; download the codec's processor_config.json and tokenizer.json "
        "into one",
        folder.string());
  }
  const auto [settings, nested, flat] = kFiles;
  // The class that wrote these has defaults, but no published codec keeps to them.
  const Config config = Config::read(folder / settings);
  const std::optional<double> lowest = config.real("min_token");
  if (!lowest || *lowest != std::round(*lowest) || std::abs(*lowest) > 0x10FFFF)
    config.refuse("min_token", "must be a whole number");
  return {Tokenizer::load(folder / (std::filesystem::exists(folder / nested, ignored) ? nested : flat)),
          config.number("scale"), *lowest};
}

std::vector<double> FastCodec::coefficients_of(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) {
    if (bpe_.bytes(token).empty() || bpe_.is_special(token)) fail<Error>("one of them is no action token");
    text += bpe_.bytes(token);
  }
  if (repair_utf8(text) != text) fail<Error>("they break off within a coefficient");
  std::vector<double> coefficients;
  for (std::size_t offset = 0; offset < text.size();) {
    const auto [code, size] = character_at(text, offset);
    coefficients.push_back((code + lowest_) / scale_);
    offset += size;
  }
  return coefficients;
}

std::vector<float> FastCodec::decode(std::span<const Token> tokens, int rows, int columns) const {
  const std::vector<double> coefficients = coefficients_of(tokens);
  if (coefficients.size() != std::size_t{1} * rows * columns) {
    fail<Error>("they hold {} coefficients, where a chunk of {} actions of {} numbers has {}",
                coefficients.size(), rows, columns, rows * columns);
  }
  // The inverse of the orthonormal DCT-II.
  std::vector<float> chunk;
  for (int row = 0; row < rows; ++row) {
    std::vector<double> sums(columns);
    for (int k = 0; k < rows; ++k) {
      const double wave =
          std::sqrt((k == 0 ? 1.0 : 2.0) / rows) * std::cos(std::numbers::pi * k * (row + 0.5) / rows);
      for (int i = 0; i < columns; ++i) sums[i] += wave * coefficients[k * columns + i];
    }
    chunk.insert(chunk.end(), sums.begin(), sums.end());
  }
  return chunk;
}

}  // namespace ratoon
