// Running passes. engine_setup.cpp has the loading.
#include "engine/engine.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "device/kv_format.h"

namespace ratoon {

EngineStatus Engine::status() const {
  std::vector<std::string> fused = ops_.fused_kernels();
  // A quantised cache has its own store, after the plain rotation.
  if (is_quantised(attention_->spec().site(attention_->sites().front()))) std::erase(fused, "rope");
  return {
      .device = device_->name(),
      .hardware = device_->hardware(),
      .dtype = device_->dtype(),
      .quantised = quantised_,
      .attention = own_attention_ ? device_->attention_kernel() : "custom",
      .max_context = limits_.context,
      .memory = memory_,
      .fused_kernels = std::move(fused),
      .cuda_graphs = graphs_ && graphs_->enabled(),
      .graphs = graphs_ ? graphs_->stats() : GraphStats{},
      .fallbacks = device_->fallbacks(),
  };
}

Pass Engine::new_pass(int rows_to_come) {
  PassLimits limits = limits_;
  if (rows_to_come > limits.rows) {
    limits.rows = device_->padded_rows(ceil_div(rows_to_come, ceil_div(rows_to_come, limits.rows)));
  }
  return {limits, states()};
}

int Engine::chunk_tokens(int position) const {
  constexpr int kLeastChunk = 64;
  return std::max(static_cast<int>(chunk_tokens_ / (1 + position / doubling_position_)),
                  std::min(chunk_tokens_, kLeastChunk));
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
  for (const RowRun run : pass.guessed_) {
    const Indices guesses = logits_->guesses(run);
    device_->copy(guesses.data(), inputs_.at(0, run.first), guesses.size_bytes());
  }
  Runtime run = runtime();
  model_->plan(run, inputs);
  return inputs;
}

void Engine::launch(int key, const std::function<void()>& launches) {
  graphs_ ? graphs_->run(key, launches) : launches();
}

PassResults Engine::run(const Pass& pass, double temperature) {
  check_interrupt();
  last_rows_ = device_->padded_rows(pass.rows());
  const PassInputs inputs = upload(pass, last_rows_);
  if (recurrence_) recurrence_->plan(pass.recurrent_spans_);
  Runtime run = runtime();
  if (pass.views_ > 0) model_->see(run, pass.pixels_, pass.views_);
  launch(inputs.rows(), [&] { model_->advance(run, inputs); });

  PassResults results;
  if (pass.outputs() > 0) results.states = model_->read_out(run, inputs).top(pass.outputs());
  if (DraftHead* head = model_->draft_head()) {
    for (const auto& [row, state] : pass.previous_)
      device_->upload(state.data(), head->previous_state(row).data, state.size());
    head->follow(run, inputs);
  }
  results.picks = logits_->read(results.states, pass.picks_, temperature);
  results.draws = logits_->draw(results.states, pass.draws_);

  // Waiting reports a failure with the pass that caused it.
  if (pass.picks_.empty() && pass.draws_.empty()) fetch(inputs_.slice_cols(0, 1), 0);
  return results;
}

FinalState Engine::fetch(const Tensor& states, int row) {
  FinalState state(states.row_bytes());
  device_->download(states.at(row), state.data(), state.size());
  return state;
}

void Engine::accept(Sequence& sequence, Sequence tried, int first_row, int count) {
  const int length = sequence.length() + count;
  tried.state = std::move(sequence.state);
  sequence = std::move(tried);
  sequence.truncate(length);
  if (!recurrence_ || count == 0) return;
  recurrence_->plan({{advance_state(sequence.state, *states_, {first_row, count})}});
  Runtime run = runtime();
  launch(-last_rows_, [&] { model_->replay(run, last_rows_); });
}

Tensor Engine::draft(Sequence& ahead, const std::optional<DraftStart>& first, const Draw& draw, int row) {
  DraftHead& head = *model_->draft_head();
  if (first) device_->upload(first->previous.data(), head.previous_state(0).data, first->previous.size());
  Pass pass = new_pass();
  pass.add_draft(ahead, first ? first->token : 0);
  PassInputs inputs = upload(pass, 1);
  if (!first) inputs.tokens = logits_->guesses({row - 1, 1});
  Runtime run = runtime();
  const Tensor state = head.draft(run, inputs);
  logits_->guess(state, head.vocabulary(), draw, row);
  return state;
}

Token Engine::guessed(int row) {
  Token token = 0;
  device_->download(logits_->guesses({row, 1}).data(), &token, sizeof token);
  return token;
}

Sequence Engine::duplicate(const Sequence& source) {
  Sequence copy(*pool_);
  copy.state = source.state;
  for (RowRun from : source.runs()) {
    for (const RowRun to : copy.extend(from.count)) {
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
