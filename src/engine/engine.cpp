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

// The lists lie end to end, so that one upload carries them.
PassInputs Engine::inputs_for(int rows, int outputs) const {
  const Indices all(static_cast<const int*>(inputs_.data), 3 * rows + outputs);
  return {.tokens = all.first(rows),
          .positions = all.subspan(rows, rows),
          .kv_rows = all.subspan(2 * rows, rows),
          .outputs = all.last(outputs)};
}

std::vector<double> Engine::run(const Pass& pass, double temperature) {
  check_pass(pass);
  const int rows = device_->padded_rows(pass.rows());
  const int outputs = device_->padded_rows(pass.outputs());
  std::vector<int> lists;
  const auto append = [&](const std::vector<int>& list, int size, int padding) {
    lists.insert(lists.end(), list.begin(), list.end());
    lists.insert(lists.end(), size - list.size(), padding);
  };
  append(pass.tokens_, rows, 0);
  append(pass.positions_, rows, 0);
  append(pass.kv_rows_, rows, -1);
  append(pass.outputs_, outputs, 0);
  device_->upload(lists.data(), inputs_.data, lists.size() * sizeof(int));

  PassInputs inputs = inputs_for(rows, outputs);
  inputs.spans = pass.spans_;
  inputs.output_spans = pass.output_spans_;
  model_->plan(*attention_, inputs, device_->stream());
  const auto advance = [&] { model_->advance(ops_, *attention_, inputs); };
  graphs_ ? graphs_->run(rows, advance) : advance();

  if (pass.picks_.empty()) {
    // Waiting reports a failure with the pass that caused it.
    device_->download(inputs_.data, lists.data(), sizeof(int));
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
