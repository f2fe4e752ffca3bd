#include "policy/policy_outline.h"

#include "core/error.h"
#include "policy/groot_outline.h"
#include "policy/pi_outline.h"

namespace ratoon {

PolicyOutline PolicyOutline::read(const std::string& model, const PolicyOptions& policy,
                                  const CheckpointOptions& checkpoint) {
  if (!checkpoint.chat_template.empty()) fail("chat_template: does not apply to a policy");
  if (!checkpoint.mtp.empty()) fail("mtp: does not apply to a policy");
  const PolicyFolder named(model, checkpoint);
  if (const Config config = named.config(); is_groot(config))
    return groot_outline(named, config, policy, checkpoint);
  if (!policy.embodiment.empty() || policy.letterbox) {
    fail("{}: is for GR00T, but {} {}", policy.embodiment.empty() ? "letterbox" : "embodiment", model,
         named.holds("config.json") ? "is not one" : "has no config.json");
  }
  return pi_outline(named, policy, checkpoint);
}

bool is_policy(const std::string& model, const CheckpointOptions& checkpoint) {
  const PolicyFolder folder = [&] {
    CheckpointOptions offline = checkpoint;
    offline.local_files_only = true;
    try {
      return PolicyFolder(model, offline);
    } catch (const InputError&) {
      return PolicyFolder(model, checkpoint);
    }
  }();
  if (!folder.holds("config.json"))
    return folder.holds("params") || folder.holds("assets") || folder.holds("metadata.pt") ||
           folder.holds("pretrained_model");
  const Config config = folder.config();
  return is_groot(config) || is_pi(config);
}

}  // namespace ratoon
