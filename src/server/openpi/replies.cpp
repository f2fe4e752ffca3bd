#include "server/openpi/replies.h"

#include <cmath>
#include <utility>

#include "core/error.h"
#include "server/packer.h"

namespace ratoon::openpi {
namespace {

// Of the metadata's keys, and of the fields that a request may have beyond openpi's.
constexpr int kMetadataVersion = 1;

using packed::Packer;

std::string checked_bytes(const ServedPolicy& policy, const Actions& actions) {
  if (std::cmp_not_equal(actions.size(), policy.chunk_length)) {
    fail<Error>("the policy must give {} actions, but gave {}", policy.chunk_length, actions.size());
  }
  std::string bytes;
  for (const std::vector<double>& action : actions) {
    if (std::cmp_not_equal(action.size(), policy.action_size)) {
      fail<Error>("an action must have {} numbers, but the policy gave {}", policy.action_size,
                  action.size());
    }
    for (const double number : action) {
      if (!std::isfinite(number)) fail<Error>("an action must be finite, but the policy gave {}", number);
    }
    bytes.append(reinterpret_cast<const char*>(action.data()), action.size() * sizeof(double));
  }
  return bytes;
}

}  // namespace

std::string metadata_message(const ServedPolicy& policy) {
  Packer out;
  out.map(policy.reset_pose.empty() ? 9 : 10)
      .text("ratoon_protocol")
      .whole(kMetadataVersion)
      .text("model")
      .text(policy.name);
  out.text("cameras").map(policy.keys.cameras.size());
  for (const auto& [key, required] : policy.keys.cameras)
    out.text(key).map(1).text("required").flag(required);
  out.text("state").map(policy.keys.state.size());
  for (const auto& [key, size] : policy.keys.state) out.text(key).whole(size);
  // openpi's ALOHA client moves there before each episode.
  if (!policy.reset_pose.empty()) out.text("reset_pose").list(policy.reset_pose.size());
  for (const double joint : policy.reset_pose) out.real(joint);
  out.text("image_size").list(2).whole(policy.image_size).whole(policy.image_size);
  out.text("default_prompt").text(policy.default_prompt);
  out.text("chunk_length").whole(policy.chunk_length).text("action_size").whole(policy.action_size);
  return out.text("noise_size").whole(policy.noise_size).message();
}

std::string actions_message(const ServedPolicy& policy, const Actions& actions, const Timing& timing) {
  Packer out;
  out.map(3).text("actions").map(4).bytes("__ndarray__").flag(true);
  out.bytes("data").bytes(checked_bytes(policy, actions)).bytes("dtype").text("<f8");
  out.bytes("shape").list(2).whole(policy.chunk_length).whole(policy.action_size);
  out.text("policy_timing").map(1).text("infer_ms").real(timing.policy_ms);
  out.text("server_timing").map(timing.previous_total_ms ? 2 : 1).text("infer_ms").real(timing.server_ms);
  if (timing.previous_total_ms) out.text("prev_total_ms").real(*timing.previous_total_ms);
  return out.message();
}

}  // namespace ratoon::openpi
