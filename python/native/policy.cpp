#include "ratoon/policy.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "calls.h"
#include "policy/policy_runner.h"
#include "policy/request.h"
#include "values.h"

namespace ratoon::python {
namespace {

using HeldPolicy = Held<Policy>;

const RequestKeys& request_keys(const HeldPolicy& held) {
  return PolicyRunner::of(held.get()).outline().processor->keys();
}

// A value is text as bytes, or an array's dtype, shape and bytes. The caller shares the dict with nobody, so
// its bytes stay while the GIL is released.
PolicyRequest request_of(const nb::dict& values) {
  PolicyRequest request;
  for (const auto [key, value] : values) {
    auto& entry = request[as<std::string>(key, "a key")];
    if (nb::bytes text; nb::try_cast(value, text)) {
      entry = std::string(text.c_str(), text.size());
    } else {
      auto [dtype, shape, bytes] =
          nb::cast<std::tuple<std::string, std::vector<std::int64_t>, nb::bytes>>(value);
      entry =
          Array{std::move(dtype), std::move(shape), std::as_bytes(std::span(bytes.c_str(), bytes.size()))};
    }
  }
  return request;
}

// With a warning, or "".
std::pair<Actions, std::string> infer_actions(const HeldPolicy& held, const nb::dict& values) {
  const PolicyRequest request = request_of(values);
  const WithoutGil released;
  Policy& policy = held.get();
  const ObservationView observation = observation_of(request, request_keys(held));
  const InferOptions options = infer_options_of(request, policy.noise_length(), policy.noise_size());
  return {PolicyRunner::of(policy).infer(observation, options).actions,
          request_warning(request, request_keys(held), options)};
}

nb::dict cameras(const HeldPolicy& held) {
  const nb::dict required;
  for (const Camera& camera : held.get().cameras()) required[readable(camera.key)] = camera.required;
  return required;
}

nb::dict sizes_by_key(const std::vector<StatePart>& parts) {
  const nb::dict sizes;
  for (const auto& [key, size] : parts) sizes[readable(key)] = size;
  return sizes;
}

}  // namespace

void bind_policy(nb::module_& module) {
  nb::class_<HeldPolicy>(module, "Policy")
      .def_static(
          "load",
          [](nb::handle model, const PolicyOptions& policy, const EngineOptions& engine,
             const CheckpointOptions& checkpoint) {
            const std::string name = as<std::filesystem::path>(model, "model");
            const WithoutGil released;
            return HeldPolicy(Policy::from_pretrained(name, policy, engine, checkpoint));
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("infer", &infer_actions)
      .def("state_parts", [](const HeldPolicy& self) { return sizes_by_key(self.get().state_parts()); })
      .def("action_parts", [](const HeldPolicy& self) { return sizes_by_key(self.get().action_parts()); })
      .def("cameras", &cameras)
      .def("warnings", [](const HeldPolicy& self) { return self.get().warnings(); })
      .def("state_size", [](const HeldPolicy& self) { return self.get().state_size(); })
      .def("action_size", [](const HeldPolicy& self) { return self.get().action_size(); })
      .def("chunk_length", [](const HeldPolicy& self) { return self.get().chunk_length(); })
      .def("noise_length", [](const HeldPolicy& self) { return self.get().noise_length(); })
      .def("noise_size", [](const HeldPolicy& self) { return self.get().noise_size(); });
}

}  // namespace ratoon::python
