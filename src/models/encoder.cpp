#include "models/encoder.h"

#include <algorithm>

namespace ratoon {
namespace {

// Rows that begin within a cache line load slowly on a GPU, as SigLIP's 4,304 would. GELU keeps the zeros.
int padded_mlp_width(const EncoderShape& s) { return round_up(s.mlp_width, 128); }

}  // namespace

LayerNorm::LayerNorm(Loader& load, const std::string& name, int width)
    : weight(load.vector(name + ".weight", width)), bias(load.vector(name + ".bias", width)) {}

EncoderLayer::EncoderLayer(Loader& load, const EncoderShape& s, const EncoderNames& names,
                           const std::string& layer, int key_inputs) {
  const auto linear = [&](const char* module, int outputs, int inputs) {
    return load.matrix({layer + "." + module, outputs}, inputs, true);
  };
  if (names.attention_norm != nullptr) {
    attention_norm = {load, layer + "." + names.attention_norm, s.width};
    mlp_norm = {load, layer + "." + names.mlp_norm, s.width};
  }
  if (key_inputs > 0) {
    qkv = {linear(names.q, s.width, s.width)};
    k = linear(names.k, s.width, key_inputs);
    v = linear(names.v, s.width, key_inputs);
  } else if (names.k == nullptr) {
    qkv = {linear(names.q, 3 * s.width, s.width)};
  } else {
    const auto part = [&](const char* module) { return Loader::Part{layer + "." + module, s.width}; };
    qkv = load.stack({part(names.q), part(names.k), part(names.v)}, s.width, true);
  }
  output = linear(names.output, s.width, s.width);
  up = load.padded_matrix({layer + "." + names.up, s.mlp_width}, s.width, padded_mlp_width(s), s.width);
  down = load.padded_matrix({layer + "." + names.down, s.width}, s.mlp_width, s.width, padded_mlp_width(s));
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
      widened_(load.scratch(max_rows, std::max(padded_mlp_width(s_), 3 * s_.width))),
      hidden_codes_(load.code_room(max_rows, s_.width)),
      widened_codes_(load.code_room(max_rows, padded_mlp_width(s_))) {}

Operand EncoderBlocks::add_and_norm(Runtime& run, int rows, Tensor delta, const Modulation& norm,
                                    std::span<const Matrix> readers) const {
  const Operand out = run.ops.operand(hidden(rows), readers, hidden_codes_.data);
  run.device.modulated_norm(residual(rows), delta, {}, norm, Norm::layer, s_.epsilon, out);
  return out;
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

  const Tensor h = hidden(rows);
  const Operand input = add_and_norm(run, rows, delta, attention_norm, layer.qkv);
  if (layer.crosses()) {
    run.device.linears(input, layer.qkv, slot(slots.q, rows));
  } else {
    run.device.linears(input, layer.qkv, wide(3 * s_.width));
    run.ops.rope(wide(3 * s_.width), pass.angles,
                 {slot(slots.q, rows), slot(slots.k, rows), slot(slots.v, rows), s_.width / s_.heads});
  }
  run.device.linear(slot(run.attention.run(pass.site, pass.slot, pass.spans, run.device.stream()), rows),
                    layer.output, h);

  const Operand widened = run.ops.operand(wide(layer.up.outputs), {&layer.down, 1}, widened_codes_.data);
  run.ops.linear_gelu(add_and_norm(run, rows, h, mlp_norm, {&layer.up, 1}), layer.up, widened);
  run.device.linear(widened, layer.down, h);
  return h;
}

}  // namespace ratoon
