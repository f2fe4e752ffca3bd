// seeded_server FOLDER DEVICE MAX_CONTEXT [small-card] is `ratoon serve --port 0` on seeded weights, for a
// shape whose checkpoint is not at hand. The folder has a config.json and a tokenizer.json. It drafts
// nothing, unless it takes the settings for a card of 24 GB.
#include <iostream>
#include <string>

#include "checkpoint/seeded.h"
#include "server/serve.h"

int main(int argc, char** argv) try {
  if (argc < 4) throw ratoon::InputError("usage: seeded_server FOLDER DEVICE MAX_CONTEXT [small-card]");
  ratoon::ServeOptions options{.engine = {.device = argv[2], .max_context = std::stoi(argv[3])},
                               .draft_tokens = 0};
  if (argc > 4) {
    options.engine.weights = ratoon::WeightMode::nvfp4;
    options.engine.kv_cache = ratoon::KvCache::fp8;
    options.engine.portable_kernels = true;
    options.scheduler.cache_mb = 4000;
    options.draft_tokens = 6;
  }
  options.server.port = 0;
  options.server.log = [](std::string_view line) { std::cerr << line; };
  const auto open = [&] {
    return ratoon::OpenCheckpoint{ratoon::ChatOutline(ratoon::Pretrained::read(argv[1], {})),
                                  ratoon::seeded_weights(ratoon::DType::bfloat16)};
  };
  ratoon::serve(std::move(options), open, [](const ratoon::ReadyServer& ready) {
    std::cout << "listening on " << ready.url << '\n' << std::flush;
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
