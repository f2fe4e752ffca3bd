#include "models/encoder.h"

#include <algorithm>

namespace ratoon {

LayerNorm::LayerNorm(Loader& load, const std::string& name, int width)
    : weight(load.vector(name + ".weight", width)), bias(load.vector(name + ".bias", width)) {}

EncoderLayer::EncoderLayer(Loader& load, const EncoderShape& s, const EncoderNames& names,
                           const std::string& layer, int key_inputs)
    : crosses(key_inputs > 0) {
  const auto linear = [&](const char* module, int outputs, int inputs) {
    return load.matrix({layer + "." + module, outputs}, inputs, true);
  };
  if (names.attention_norm != nullptr) {
    attention_norm = {load, layer + "." + names.attention_norm, s.width};
    mlp_norm = {load, layer + "." + names.mlp_norm, s.width};
  }
  q = linear(names.q, names.k != nullptr ? s.width : 3 * s.width, s.width);
  if (names.k != nullptr) {
    k = linear(names.k, s.width, crosses ? key_inputs : s.width);
    v = linear(names.v, s.width, k.inputs);
  }
  output = linear(names.output, s.width, s.width);
  up = linear(names.up, s.mlp_width, s.width);
  down = linear(names.down, s.width, s.mlp_width);
}

std::vector<EncoderLayer> EncoderLayer::all(Loader& load, const EncoderShape& s, const EncoderNames& names,
                                            const std::string& name) {
  std::vector<EncoderLayer> layers;
  layers.reserve(s.layers);
  for (int i = 0; i < s.layers; ++i) layers.emplace_back(load, s, names, name + "." + std::to_string(i));
  return layers;
}

EncoderBlocks::EncoderBlocks(Loader& load, const EncoderShape& shape, int max_rows)
    : s_(shape),
      residual_(load.scratch(max_rows, s_.width)),
      hidden_(load.scratch(max_rows, s_.width)),
      widened_(load.scratch(max_rows, std::max(s_.mlp_width, 3 * s_.width))) {}

Tensor EncoderBlocks::add_and_norm(Runtime& run, int rows, Tensor delta, const Modulation& norm) const {
  run.device.modulated_norm(residual(rows), delta, {}, norm, Norm::layer, s_.epsilon, hidden(rows));
  return hidden(rows);
}

void EncoderBlocks::store_keys(Runtime& run, const EncoderLayer& layer, const EncoderPass& pass,
                               Tensor rows) const {
  const SlotPtrs slots = run.attention.get_slot_ptrs(pass.site, pass.slot);
  run.device.linear(rows, layer.k, slot(slots.k, rows.rows));
  run.device.linear(rows, layer.v, slot(slots.v, rows.rows));
}

Tensor EncoderBlocks::advance(Runtime& run, const EncoderLayer& layer, const EncoderPass& pass, Tensor delta,
                              const Modulation& attention_norm, const Modulation& mlp_norm) const {
  const int rows = pass.rows;
  const SlotPtrs slots = run.attention.get_slot_ptrs(pass.site, pass.slot);
  const auto wide = [&](int cols) { return Tensor{widened_.data, widened_.type, rows, cols}; };

  const Tensor h = add_and_norm(run, rows, delta, attention_norm);
  if (pass.angles) {
    run.device.linear(h, layer.q, wide(3 * s_.width));
    run.ops.rope(
        wide(3 * s_.width), pass.angles,
        {slot(slots.q, rows), slot(slots.k, rows), slot(slots.v, rows), s_.width / s_.heads, pass.kv_rows});
  } else {
    run.device.linear(h, layer.q, slot(slots.q, rows));
    if (!layer.crosses) store_keys(run, layer, pass, h);
  }
  run.device.linear(slot(run.attention.run(pass.site, pass.slot, pass.spans, run.device.stream()), rows),
                    layer.output, h);

  add_and_norm(run, rows, h, mlp_norm);
  run.device.linear(h, layer.up, wide(s_.mlp_width));
  run.device.gelu(wide(s_.mlp_width), {}, wide(s_.mlp_width));
  run.device.linear(wide(s_.mlp_width), layer.down, h);
  return h;
}

}  // namespace ratoon
