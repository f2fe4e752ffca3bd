// How far the smaller KV formats move a model's predictions along a text.
//   build/kv_divergence MODEL TEXT_FILE [TOKENS]
#include <ratoon/language_model.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

namespace {

using Predictions = std::vector<std::vector<float>>;

// Log-probabilities after every 16th token.
Predictions predict(const std::string& name, ratoon::KvCache format, const std::string& text, int count) {
  constexpr int kStride = 16;
  const auto model = ratoon::LanguageModel::from_pretrained(
      name, {.max_context = count, .warm_up = false, .kv_cache = format});
  const std::vector<ratoon::Token> tokens = model.encode(text);
  if (count < kStride || std::ssize(tokens) < count)
    throw ratoon::InputError("TOKENS must be from 16 to the text's");
  ratoon::Session session = model.new_session();
  Predictions predictions;
  for (int done = 0; done + kStride <= count; done += kStride) {
    session.prefill_append(std::span(tokens).subspan(done, kStride), done, session.boundary());
    std::vector<float>& logits = predictions.emplace_back(session.logits());
    const double peak = std::ranges::max(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - peak);
    const auto normaliser = static_cast<float>(peak + std::log(total));
    for (float& logit : logits) logit -= normaliser;
  }
  return predictions;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) throw ratoon::InputError("usage: kv_divergence MODEL TEXT_FILE [TOKENS]");
  std::ifstream file(argv[2]);
  if (!file) throw ratoon::InputError(std::string(argv[2]) + " cannot be read");
  const std::string text(std::istreambuf_iterator<char>(file), {});
  const int count = argc == 4 ? std::stoi(argv[3]) : 4096;
  const Predictions exact = predict(argv[1], ratoon::KvCache::automatic, text, count);
  for (const auto& [name, format] : {std::pair{"fp8", ratoon::KvCache::fp8}, {"tq4", ratoon::KvCache::tq4}}) {
    const Predictions moved = predict(argv[1], format, text, count);
    double divergence = 0;
    double agreed = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      for (std::size_t token = 0; token < exact[i].size(); ++token) {
        divergence += std::exp(exact[i][token]) * (exact[i][token] - moved[i][token]);
      }
      const auto top = [&](const Predictions& all) {
        return std::ranges::max_element(all[i]) - all[i].begin();
      };
      agreed += top(exact) == top(moved) ? 1 : 0;
    }
    std::cout << name << ": mean KL " << divergence / exact.size() << " nats, same top token "
              << agreed / exact.size() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
