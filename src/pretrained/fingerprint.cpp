#include "pretrained/fingerprint.h"

#include <algorithm>

#include "checkpoint/digest.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"
#include "core/error.h"
#include "core/files.h"
#include "core/open_file.h"

namespace ratoon {
namespace {

// Training changes whole matrices, so samples that are spread evenly over a file find it.
void add_samples(Digest& digest, const std::filesystem::path& path) {
  constexpr std::uint64_t kSamples = 1024;
  constexpr std::uint64_t kSampleBytes = 1024;
  const OpenFile file = OpenFile::for_reading(path);
  const std::uint64_t size = file.size();
  digest.add_part(std::to_string(size));
  for (std::uint64_t offset = 0; offset < size; offset += std::max(kSampleBytes, size / kSamples)) {
    const std::size_t count = std::min(kSampleBytes, size - offset);
    digest.add({static_cast<const char*>(file.map(offset, count).get()), count});
  }
}

}  // namespace

std::string fingerprint(const Pretrained& checkpoint) {
  const std::filesystem::path folder = checkpoint.whole_folder();
  open_safetensors(folder);  // for its refusals
  Digest digest;
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja",
                           "chat_template.json"}) {
    digest.add_part(exists(folder / name) ? read_text(folder / name) : "");
  }
  const std::string& replacement = checkpoint.options.chat_template;
  if (!replacement.empty() && !std::filesystem::is_regular_file(replacement)) {
    fail("--chat-template: must be an ordinary file for a batch or a calibration, which read it twice");
  }
  digest.add_part(replacement.empty() ? "" : read_text(replacement));

  if (exists(folder / kWeightsFile)) {
    add_samples(digest, folder / kWeightsFile);
  } else {
    const ShardIndex shards = read_shard_index(folder / kIndexFile);
    for (const auto& [shard, tensors] : shards) add_samples(digest, folder / shard);
  }
  return digest.hex();
}

}  // namespace ratoon
