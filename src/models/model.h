#pragma once

#include <optional>
#include <span>

#include "device/ops.h"

namespace ratoon {

// What a model is built for.
struct ModelPlan {
  int rows = 0;  // the most in one pass
  int outputs = 0;
  bool drafts = false;        // load the MTP head, if there is one
  bool cheap_drafts = false;  // and give it a 4-bit copy of the output head
};

// A pass as a model sees it: spans packed end to end, then padding.
struct PassInputs {
  Indices tokens;
  Indices positions;
  Indices kv_rows;  // negative for padding
  std::span<const AttentionSpan> spans;

  Indices outputs;                              // the rows whose final state is wanted
  std::span<const AttentionSpan> output_spans;  // the same, as queries packed end to end

  int rows() const { return static_cast<int>(tokens.size()); }
};

// What a model computes with. Its keys, values and recurrent states are in these.
struct Runtime {
  Device& device;
  Ops& ops;
  AttentionBackend& attention;  // made for the model's attention_spec
  Recurrence* recurrence;       // made for its recurrence_spec, if it has one
};

// Guesses the token after the next, from the next token and the model's state before it.
class DraftHead {
 public:
  virtual ~DraftHead() = default;

  // Holds the final state before a row of the pass. The caller fills it for a span's first row, after reading
  // out, unless the span continues the one before it.
  virtual Tensor previous_state(int row) const = 0;
  // Stores the head's keys and values for the pass that the model has just advanced over.
  virtual void follow(Runtime& run, const PassInputs& pass) = 0;
  // Runs the head alone on a planned pass of one token. Its result is also the next previous_state(0).
  virtual Tensor draft(Runtime& run, const PassInputs& pass) = 0;
  // Turns that result into logits.
  virtual const Matrix& vocabulary() const = 0;
};

// A language model on a device: the weights, and a pass's activations.
class Model {
 public:
  virtual ~Model() = default;

  virtual AttentionSpec attention_spec(int kv_rows, const std::string& kv_format) const = 0;
  virtual std::optional<RecurrenceSpec> recurrence_spec() const { return {}; }

  // Encodes the views that the first rows of the coming pass stand for, if the model has eyes.
  virtual void see(Runtime& /*run*/, std::span<const float> /*pixels*/, int /*views*/) {}

  // Tells the attention backend about a pass, before the calls below.
  virtual void plan(Runtime& run, const PassInputs& pass) const = 0;

  // Stores every row's keys and values. What it launches depends on the number of rows alone, so one graph
  // serves all passes of a size.
  virtual void advance(Runtime& run, const PassInputs& pass) = 0;

  // Finishes the rows that are outputs, and returns their final states, which `head` turns into logits. They
  // last until the next pass.
  virtual Tensor read_out(Runtime& run, const PassInputs& pass) = 0;

  // Runs the recurrence alone, as now planned, on the inputs that it had in the last pass. That pass had
  // `rows` rows, at most Recurrence::kFewRows.
  virtual void replay(Runtime& /*run*/, int /*rows*/) {}

  virtual const Matrix& head() const = 0;
  virtual DraftHead* draft_head() { return nullptr; }
};

}  // namespace ratoon
