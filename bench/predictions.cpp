// A model's logits along some texts under several settings, for divergence.py.
//   predictions MODEL DEVICE [WEIGHTS exact|rounded KV_CACHE]...
// Each line of standard input is a text's token ids, with a comma after each pass. For each setting, the
// logits after every pass go to standard output as float32.
#include <ratoon/language_model.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>

namespace {

using Passes = std::vector<std::vector<ratoon::Token>>;

// `names` are in the order of the enumeration.
template <class Choice>
Choice choose(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw ratoon::InputError("there is no setting \"" + name + "\"");
  return static_cast<Choice>(found - names.begin());
}

void predict(const ratoon::LanguageModel& model, const Passes& text) {
  ratoon::Session session = model.new_session();
  for (const auto& pass : text) {
    session.prefill_append(pass, session.boundary().position(), session.boundary());
    const std::vector<float> logits = session.logits();
    if (std::fwrite(logits.data(), sizeof(float), logits.size(), stdout) != logits.size())
      throw ratoon::Error("standard output cannot be written");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 6 || argc % 3 != 0)
    throw ratoon::InputError("usage: predictions MODEL DEVICE [WEIGHTS exact|rounded KV_CACHE]...");
  std::vector<Passes> texts;
  int longest = 0;
  for (std::string line; std::getline(std::cin, line);) {
    Passes& text = texts.emplace_back();
    std::istringstream passes(line);
    int length = 0;
    for (std::string pass; std::getline(passes, pass, ',');) {
      std::istringstream ids(pass);
      using Ids = std::istream_iterator<ratoon::Token>;
      length += static_cast<int>(text.emplace_back(Ids(ids), Ids()).size());
    }
    longest = std::max(longest, length);
  }

  const std::string device = argv[2];
  for (int i = 3; i < argc; i += 3) {
    const auto model = ratoon::LanguageModel::from_pretrained(
        argv[1], {.device = device,
                  .dtype = device == "cpu" ? ratoon::DType::float32 : ratoon::DType::bfloat16,
                  .max_context = longest,
                  .warm_up = false,
                  .kv_cache = choose<ratoon::KvCache>(argv[i + 2], {"auto", "fp8", "tq4"}),
                  .weights = choose<ratoon::WeightMode>(argv[i], {"auto", "fp8", "int8", "nvfp4"}),
                  .exact_activations = choose<bool>(argv[i + 1], {"rounded", "exact"})});
    for (const Passes& text : texts) predict(model, text);
    if (std::fflush(stdout) != 0) throw ratoon::Error("standard output cannot be written");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
