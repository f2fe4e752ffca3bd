#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/host_matrix.h"
#include "device/recurrence.h"
#include "device/sampling.h"
#include "ratoon/attention.h"
#include "ratoon/error.h"

namespace ratoon {

// Integers in device memory.
using Indices = std::span<const int>;

// The weights of a linear layer, in a layout that its device chose, as it did the type of plain ones.
struct Matrix {
  Buffer memory;
  WeightFormat format;
  int outputs = 0;
  int inputs = 0;
  OwnedTensor bias;  // one row of the activation type, or none
};

// Rows that a product reads. If it takes them in 8 bits, the operation that makes them writes those too.
// In `a ? tensor : operand` the codes are lost, so write `Operand(tensor)`.
struct Operand : Tensor {
  Operand(const Tensor& values = {}) : Tensor(values) {}

  void* codes = nullptr;    // of code_bytes, or none
  bool only_codes = false;  // nothing reads the values, so they need not be written

  const Tensor& values() const { return *this; }
  // A byte for each value, and a scale for each row.
  static std::size_t code_bytes(std::size_t rows, int cols) { return rows * (cols + sizeof(float)); }
};

// Where one layer's rotated queries, rotated keys and values go.
struct QkvTargets {
  Tensor q, k, v;
  int head_dim = 0;
  // The row of k and v for each input row; negative for padding, which is not stored. None counts from 0.
  Indices kv_rows;
};

enum class Gate { sigmoid, silu };

// An MLP's gate, named for its activation. GELU is the approximation by tanh.
enum class Glu { swiglu, geglu };

// What a norm's result is multiplied by and then shifted by, and what the block that reads it multiplies its
// own result by. These are float32 rows, and only `weight` must be there.
struct Modulation {
  Tensor weight, bias, gate;
};

enum class Activation { relu, exact_gelu };

enum class Norm { root_mean_square, layer };

// Where a patch's first value lies among those of some images, and how far apart its lines are.
struct PatchPlace {
  int corner = 0, stride = 0;
};

// One Euler step of flow matching, backwards in time, on float32 tensors.
struct FlowStep {
  Tensor x, velocity;
  Tensor target;       // for the end of the path
  const float* pulls;  // how strongly each row is guided to it
  float time, length;
};

// A kernel was refused before it ran, so the device is still sound and another kernel may take its place.
class LaunchError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// Recorded launches, which replay for the price of one.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
  virtual std::size_t bytes() const = 0;
};

using CallerSlots = std::map<std::string, std::vector<SlotPtrs>>;

// A processor with its memory. Operations run in the order of their calls, and only `download` waits for
// them. Tensors have the activation type, `dtype()`, unless a comment says otherwise.
class Device : public std::enable_shared_from_this<Device> {
 public:
  explicit Device(DType dtype) : dtype_(dtype) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  DType dtype() const { return dtype_; }
  virtual std::string name() const = 0;      // "cpu" or "cuda:N"
  virtual std::string hardware() const = 0;  // for people
  virtual Stream stream() const { return nullptr; }
  virtual bool is_gpu() const = 0;
  // Multiply-adds a second in a large product. It is a guess and never measured, so that what is sized by it
  // is the same in every run.
  virtual double speed() const = 0;

  // Leaves out the kernels that only some GPUs have. It comes before any other call.
  virtual void keep_to_portable_kernels() {}

  // The most rows that a pass should have, and the size to which one of `rows` is padded.
  virtual int max_pass_rows() const = 0;
  virtual int padded_rows(int rows) const { return rows; }

  // Memory
  virtual std::size_t free_memory() const = 0;
  // As the system counts it: the process's highest resident size, or what has been taken from a GPU since
  // its context was made.
  virtual std::size_t peak_memory() const = 0;
  virtual std::size_t workspace_bytes() const = 0;  // what the operations hold for themselves
  virtual Buffer allocate(std::size_t bytes) = 0;   // zeroed
  OwnedTensor allocate_tensor(DType type, int rows, int cols);
  virtual void upload(const void* host, void* to, std::size_t bytes) = 0;
  virtual void download(const void* from, void* host, std::size_t bytes) = 0;
  // The same for a whole tensor without gaps, of any type.
  void send_floats(std::span<const float> values, const Tensor& to);
  std::vector<float> fetch_floats(const Tensor& from);

  // Within the device.
  virtual void copy(const void* from, void* to, std::size_t bytes) { upload(from, to, bytes); }

  // Weights
  virtual std::size_t matrix_bytes(int outputs, int inputs, const WeightFormat& format) const = 0;
  virtual Matrix allocate_matrix(int outputs, int inputs, const WeightFormat& format) = 0;
  // `host` has the matrix's encoding and kind of scales, or else is plain, and is quantised row by row.
  virtual void fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) = 0;

  // Whether a product of so many rows reads an Operand's codes. Without them, it makes its own.
  virtual bool takes_codes(const Matrix& /*w*/, int /*rows*/) const { return false; }
  // Writes the codes of x's values, if it has a place for them.
  virtual void encode(Operand /*x*/) {}

  // out[i] = table[tokens[i]], of plain weights
  virtual void embed(const Matrix& table, Indices tokens, Tensor out) = 0;
  // to[to_rows[i]] = from[from_rows[i]]. An empty list counts from 0; a negative target is skipped.
  virtual void copy_rows(Tensor from, Indices from_rows, Tensor to, Indices to_rows) = 0;
  // out[i] = the side x side x 3 values at places[i], and then zeros. Both lists are in device memory.
  virtual void cut_patches(const float* images, const PatchPlace* places, int side, Tensor out) = 0;
  // out = x w^T + bias. `out` may be float32.
  virtual void linear(Operand x, const Matrix& w, Tensor out) = 0;
  // That for each of several matrices, into columns side by side.
  virtual void linears(Operand x, std::span<const Matrix> stack, Tensor out);
  // out = activation(gate) * up, where gate and up are the halves of linear(x, w). May overwrite `both`,
  // which has room for that product.
  virtual void linear_glu(Operand x, const Matrix& w, Glu kind, Tensor both, Operand out) = 0;
  // out = gelu(linear(x, w))
  virtual void linear_gelu(Operand x, const Matrix& w, Operand out);
  // linear(input, w, delta), then norm(x, delta, ...) of whole rows. `delta` need not be written.
  virtual void linear_norm(Operand input, const Matrix& w, Tensor x, Tensor delta, Tensor weight,
                           float epsilon, Operand out);

  // x += y, x *= y and out = silu(x)
  virtual void add(Tensor x, Tensor y) = 0;
  virtual void multiply(Tensor x, Tensor y) = 0;
  virtual void silu(Tensor x, Tensor out) = 0;
  // x *= sigmoid(y), or silu(y)
  virtual void gate(Operand x, Tensor y, Gate kind) = 0;
  // norm(x, ...) in place, in groups as wide as `weight`, then gate(x, y, silu).
  virtual void norm_gate(Operand x, Tensor weight, float epsilon, Tensor y);
  // x *= weight, a float32 row that repeats along each row of x.
  virtual void scale(Tensor x, Tensor weight) = 0;
  // Divides each `group` columns of x by their root mean square; `out` may be an input. Given a `weight`,
  // scale(out, weight) follows; given a `delta` too, add(x, delta) comes first. Both round as those do.
  virtual void norm(Tensor x, Tensor delta, Tensor weight, int group, float epsilon, Operand out) = 0;

  // x += delta * gate, if there is a delta; then out = norm(x) * weight + bias, rounded once. The gate may be
  // absent, and `out` may be `delta` or `x`. Like weights, the gate and `by` are not written during a pass.
  virtual void modulated_norm(Tensor x, Tensor delta, Tensor gate, const Modulation& by, Norm kind,
                              float epsilon, Operand out) = 0;
  // out = gelu(x), in the approximation by tanh, times `factors` if there are any. `out` may be `x`.
  virtual void gelu(Tensor x, Tensor factors, Tensor out) = 0;
  // In place.
  virtual void activate(Tensor x, Activation kind) = 0;
  // x -= length * (velocity - pull * (target - (x - time * velocity))), and `out` is that rounded.
  virtual void flow(const FlowStep& step, Tensor out) = 0;

  // A float32 row for each position: its cosines at the float32 `frequencies`, then its sines.
  virtual void rotary_angles(Indices positions, Tensor frequencies, Tensor angles) = 0;
  // With n frequencies, rotates each of a head's first n elements with the one n further on, in place.
  virtual void rotate(Tensor x, int head_dim, Tensor angles) = 0;
  // Splits rows of queries, keys and values, rotates the first two if there are angles, and stores all three.
  virtual void rotate_and_store(Tensor qkv, Tensor angles, const QkvTargets& to) = 0;

  // out[i] = hidden[rows[i]] . head[tokens[i]], in float32.
  virtual void pick_logits(Tensor hidden, const Matrix& head, Indices rows, Indices tokens, float* out) = 0;
  // One row of `logits` came from a coarser copy of `head`. A device that drafts so works out some of the
  // highest again, so that the copy has only to come close.
  virtual void refine_logits(Tensor /*hidden*/, const Matrix& /*head*/, Tensor /*logits*/) {}
  // out[i] = log sum exp(logits[i] / temperature), in float32, less max(logits[i]) / temperature, which
  // is kept apart in peak[i] as max(logits[i]) so that a small temperature loses nothing.
  virtual void log_sum_exp(Tensor logits, float temperature, float* peak, float* out) = 0;

  // On float32 logits. No two penalties, which are in device memory, name the same one.
  virtual void penalise(Tensor logits, std::span<const Penalty> penalties) = 0;
  // A token for each row. The draws are in device memory, and the logits that they forbid become minus
  // infinity.
  virtual void sample(Tensor logits, const RowDraw* draws, int* tokens) = 0;

  // *count = how many guesses, from the first on, equal the tokens that were drawn; kept = states[*count].
  virtual void accept(Indices guesses, const int* drawn, Tensor states, int* count, Tensor kept) = 0;

  virtual std::unique_ptr<AttentionBackend> make_attention(const AttentionSpec& spec,
                                                           const CallerSlots& slots = {}) = 0;
  virtual std::string attention_kernel() const = 0;

  virtual RecurrenceBytes recurrence_bytes(const RecurrenceSpec& spec) const = 0;
  virtual std::unique_ptr<Recurrence> make_recurrence(const RecurrenceSpec& spec) = 0;

  // May run `launches`, a pass of `rows` whose results are not wanted, to find its fastest kernels.
  virtual void tune(int /*rows*/, const std::function<void()>& /*launches*/) {}

  virtual bool has_graphs() const { return false; }
  // Records the operations that `launches` calls, without running them.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& launches);

  // Calls `launch` unless `kernel` has fallen back, which it does for good on a LaunchError. Returns
  // whether it ran.
  bool attempt(const std::string& kernel, const std::function<void()>& launch);
  // The reason, for each kernel that fell back.
  const std::map<std::string, std::string>& fallbacks() const { return fallbacks_; }
  // Makes the next attempt at `kernel` fail, to test what follows.
  void inject_launch_failure(const std::string& kernel) { injected_.insert(kernel); }

 protected:
  virtual void spoil_next_launch() { throw LaunchError("an injected failure"); }

 private:
  DType dtype_;
  std::map<std::string, std::string> fallbacks_;
  std::set<std::string> injected_;
};

// Throws InputError unless `name` is "auto", "cpu", "cuda" or "cuda:N", and `threads` makes sense.
void check_device(const std::string& name, int threads);

// "auto" takes the first usable GPU, else the CPU. The default type is `gpu_default` or float32.
std::shared_ptr<Device> open_device(const std::string& name, std::optional<DType> dtype = {}, int threads = 0,
                                    DType gpu_default = DType::float16);

// Why "auto" passes over a GPU that seems to be there.
std::optional<std::string> why_auto_takes_the_cpu();

// A line for each device, or for why there is none of a kind.
std::vector<std::string> describe_devices();

}  // namespace ratoon
