#pragma once

#include "device/cpu/pages.h"
#include "device/cpu/thread_pool.h"
#include "device/device.h"

namespace ratoon::cpu {

// Every sum runs in an order that depends on its own row alone. So a row's result is the same, bit for bit,
// whatever else is in the pass and however many threads share the work.
class CpuDevice final : public Device {
 public:
  CpuDevice(DType dtype, int threads);

  std::string name() const override { return "cpu"; }
  std::string hardware() const override;
  bool is_gpu() const override { return false; }
  double speed() const override { return 4e10 * pool_.size(); }
  int max_pass_rows() const override { return 4096; }

  std::size_t free_memory() const override;
  std::size_t peak_memory() const override;
  std::size_t workspace_bytes() const override;
  Buffer allocate(std::size_t bytes) override;
  void upload(const void* host, void* to, std::size_t bytes) override;
  void download(const void* from, void* host, std::size_t bytes) override;

  std::size_t matrix_bytes(int outputs, int inputs, const WeightFormat& format) const override;
  Matrix allocate_matrix(int outputs, int inputs, const WeightFormat& format) override;
  void fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) override;

  void embed(const Matrix& table, Indices tokens, Tensor out) override;
  void copy_rows(Tensor from, Indices from_rows, Tensor to, Indices to_rows) override;
  void cut_patches(const float* images, const PatchPlace* places, int side, Tensor out) override;
  void linear(Operand x, const Matrix& w, Tensor out) override;
  void linear_glu(Operand x, const Matrix& w, Glu kind, Tensor both, Operand out) override;
  void add(Tensor x, Tensor y) override;
  void multiply(Tensor x, Tensor y) override;
  void silu(Tensor x, Tensor out) override;
  void gate(Operand x, Tensor y, Gate kind) override;
  void scale(Tensor x, Tensor weight) override;
  void norm(Tensor x, Tensor delta, Tensor weight, int group, float epsilon, Operand out) override;
  void modulated_norm(Tensor x, Tensor delta, Tensor gate, const Modulation& by, Norm kind, float epsilon,
                      Operand out) override;
  void gelu(Tensor x, Tensor factors, Tensor out) override;
  void activate(Tensor x, Activation kind) override;
  void flow(const FlowStep& step, Tensor out) override;
  void rotary_angles(Indices positions, Tensor frequencies, Tensor angles) override;
  void rotate(Tensor x, int head_dim, Tensor angles) override;
  void rotate_and_store(Tensor qkv, Tensor angles, const QkvTargets& to) override;
  void pick_logits(Tensor hidden, const Matrix& head, Indices rows, Indices tokens, float* out) override;
  void log_sum_exp(Tensor logits, float temperature, float* peak, float* out) override;
  void penalise(Tensor logits, std::span<const Penalty> penalties) override;
  void sample(Tensor logits, const RowDraw* draws, int* tokens) override;
  void accept(Indices guesses, const int* drawn, Tensor states, int* count, Tensor kept) override;

  RecurrenceBytes recurrence_bytes(const RecurrenceSpec& spec) const override;
  std::unique_ptr<Recurrence> make_recurrence(const RecurrenceSpec& spec) override;

  std::unique_ptr<AttentionBackend> make_attention(const AttentionSpec& spec,
                                                   const CallerSlots& slots) override;
  std::string attention_kernel() const override { return "simd"; }

  // Each thread's own memory, aligned for any vector.
  static constexpr std::size_t kWorkspaceBytes = 1 << 20;
  // Memory through which one step of an operation hands results to the next.
  static constexpr std::size_t kSharedBytes = 4 << 20;
  void* shared() const { return shared_.get(); }
  int threads() const { return pool_.size(); }
  // Calls task(i, workspace) for each i below `count`, in parallel.
  void for_tasks(int count, const std::function<void(int, void*)>& task);

 private:
  // Calls task(row) for each row, in parallel when there is enough to do.
  void for_rows(int rows, int cols, const std::function<void(int)>& task);
  // `up` is SwiGLU's offset to the second half of the outputs, or 0.
  void product(const Tensor& x, const Matrix& w, int up, const Tensor& out);

  ThreadPool pool_;
  Buffer workspace_;
  Buffer shared_;
  WeightArena weights_;
};

}  // namespace ratoon::cpu
