// Running passes. engine_setup.cpp has the loading.
#include "engine/engine.h"

#include <algorithm>

#include "core/error.h"
#include "device/slots.h"

namespace ratoon {

EngineStatus Engine::status() const {
  return {
      .device = device_->name(),
      .hardware = device_->hardware(),
      .dtype = device_->dtype(),
      .attention = own_attention_ ? device_->attention_kernel() : "custom",
      .max_context = max_context_,
      .memory = memory_,
      .fused_kernels = ops_.fused_kernels(),
      .cuda_graphs = graphs_ && graphs_->enabled(),
      .graphs = graphs_ ? graphs_->stats() : GraphStats{},
      .fallbacks = device_->fallbacks(),
  };
}

Pass Engine::new_pass(int rows_to_come) const {
  if (rows_to_come <= limits_.rows) return Pass(limits_);
  return Pass(
      {device_->padded_rows(ceil_div(rows_to_come, ceil_div(rows_to_come, limits_.rows))), limits_.outputs});
}

void Engine::check_pass(const Pass& pass) const {
  const auto check_token = [vocab = model_->head().outputs](Token token) {
    if (token < 0 || token >= vocab) {
      fail("token {} is outside the model's vocabulary of {}: the tokenizer may be another model's", token,
           vocab);
    }
  };
  std::ranges::for_each(pass.tokens_, check_token);
  std::ranges::for_each(pass.picks_, check_token, &Pick::token);
  if (const int length = std::ranges::max(pass.positions_) + 1; length > max_context_) {
    fail("a sequence has {} tokens, over the context of {}", length, max_context_);
  }
}

PassInputs Engine::upload(const Pass& pass, int rows) {
  // The lists lie end to end, so that one copy carries them.
  std::vector<int> lists;
  const auto append = [&](const std::vector<int>& list, int size, int padding) {
    const Indices on_device(static_cast<const int*>(inputs_.data) + lists.size(), size);
    lists.insert(lists.end(), list.begin(), list.end());
    lists.insert(lists.end(), size - list.size(), padding);
    return on_device;
  };
  const PassInputs inputs{.tokens = append(pass.tokens_, rows, 0),
                          .positions = append(pass.positions_, rows, 0),
                          .kv_rows = append(pass.kv_rows_, rows, -1),
                          .spans = pass.spans_,
                          .outputs = append(pass.outputs_, device_->padded_rows(pass.outputs()), 0),
                          .output_spans = pass.output_spans_};
  device_->upload(lists.data(), inputs_.data, lists.size() * sizeof(int));
  model_->plan(*attention_, inputs, device_->stream());
  return inputs;
}

std::vector<PickValue> Engine::run(const Pass& pass, double temperature) {
  check_pass(pass);
  const int rows = device_->padded_rows(pass.rows());
  const PassInputs inputs = upload(pass, rows);
  const auto advance = [&] { model_->advance(ops_, *attention_, inputs); };
  graphs_ ? graphs_->run(rows, advance) : advance();

  if (pass.picks_.empty()) {
    // Waiting reports a failure with the pass that caused it.
    int unused = 0;
    device_->download(inputs_.data, &unused, sizeof unused);
    return {};
  }
  return logits_->read(*device_, model_->read_out(ops_, *attention_, inputs), pass.picks_, temperature);
}

std::shared_ptr<Sequence> Engine::duplicate(const Sequence& source) {
  auto copy = std::make_shared<Sequence>(*pool_);
  for (RowRun from : source.runs()) {
    for (const RowRun to : copy->extend(from.count)) {
      for (const std::string& name : attention_->sites()) {
        const SiteSpec& site = attention_->spec().site(name);
        for (int layer = 0; layer < site.num_layers && site.kv_site.empty(); ++layer) {
          const SlotTensors slots =
              slot_tensors(site, attention_->get_slot_ptrs(name, layer), device_->dtype());
          for (const Tensor& slot : {slots.k, slots.v}) {
            device_->copy_rows(slot.slice_rows(from.first, to.count), {}, slot.slice_rows(to.first, to.count),
                               {});
          }
        }
      }
      from.first += to.count;
    }
  }
  return copy;
}

}  // namespace ratoon
