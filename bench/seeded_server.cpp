// seeded_server FOLDER DEVICE MAX_CONTEXT is `ratoon serve --port 0 --draft-tokens 0` on seeded weights, for
// a shape whose checkpoint is not at hand. The folder has a config.json and a tokenizer.json.
#include <iostream>
#include <string>

#include "checkpoint/seeded.h"
#include "server/serve.h"

int main(int argc, char** argv) try {
  if (argc != 4) throw ratoon::InputError("usage: seeded_server FOLDER DEVICE MAX_CONTEXT");
  ratoon::ServeOptions options{.engine = {.device = argv[2], .max_context = std::stoi(argv[3])},
                               .draft_tokens = 0};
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
