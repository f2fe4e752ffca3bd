#pragma once

#include <optional>

#include "device/cuda/blas.h"
#include "device/cuda/linear.h"

namespace ratoon::cuda {

// One GPU and one stream. Plain matrices have the activation type. No kernel adds floats atomically,
// so a rerun gives the same bits.
class CudaDevice final : public Device {
 public:
  CudaDevice(int index, DType dtype);
  ~CudaDevice() override;

  std::string name() const override { return "cuda:" + std::to_string(index_); }
  std::string hardware() const override { return hardware_; }
  Stream stream() const override { return stream_; }
  bool is_gpu() const override { return true; }
  double speed() const override { return (capability_ == 90 ? 2.3e12 : 0.6e12) * multiprocessors_; }
  void keep_to_portable_kernels() override;
  int max_pass_rows() const override { return 8192; }
  int padded_rows(int rows) const override;

  std::size_t free_memory() const override;
  std::size_t peak_memory() const override;
  std::size_t workspace_bytes() const override { return Blas::kWorkspaceBytes + kScratchBytes; }
  Buffer allocate(std::size_t bytes) override;
  void upload(const void* host, void* to, std::size_t bytes) override;
  void download(const void* from, void* host, std::size_t bytes) override;
  void copy(const void* from, void* to, std::size_t bytes) override;

  std::size_t matrix_bytes(int outputs, int inputs, const WeightFormat& format) const override;
  Matrix allocate_matrix(int outputs, int inputs, const WeightFormat& format) override;
  void fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) override;

  bool takes_codes(const Matrix& w, int rows) const override;
  void encode(Operand x) override;

  void embed(const Matrix& table, Indices tokens, Tensor out) override;
  void copy_rows(Tensor from, Indices from_rows, Tensor to, Indices to_rows) override;
  void cut_patches(const float* images, const PatchPlace* places, int side, Tensor out) override;
  void linear(Operand x, const Matrix& w, Tensor out) override;
  void linears(Operand x, std::span<const Matrix> stack, Tensor out) override;
  void linear_glu(Operand x, const Matrix& w, Glu kind, Tensor both, Operand out) override;
  void linear_gelu(Operand x, const Matrix& w, Operand out) override;
  void linear_norm(Operand input, const Matrix& w, Tensor x, Tensor delta, Tensor weight, float epsilon,
                   Operand out) override;
  void add(Tensor x, Tensor y) override;
  void multiply(Tensor x, Tensor y) override;
  void silu(Tensor x, Tensor out) override;
  void gate(Operand x, Tensor y, Gate kind) override;
  void norm_gate(Operand x, Tensor weight, float epsilon, Tensor y) override;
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
  void refine_logits(Tensor hidden, const Matrix& head, Tensor logits) override;
  void log_sum_exp(Tensor logits, float temperature, float* peak, float* out) override;
  void penalise(Tensor logits, std::span<const Penalty> penalties) override;
  void sample(Tensor logits, const RowDraw* draws, int* tokens) override;
  void accept(Indices guesses, const int* drawn, Tensor states, int* count, Tensor kept) override;

  RecurrenceBytes recurrence_bytes(const RecurrenceSpec& spec) const override;
  std::unique_ptr<Recurrence> make_recurrence(const RecurrenceSpec& spec) override;

  std::unique_ptr<AttentionBackend> make_attention(const AttentionSpec& spec,
                                                   const CallerSlots& slots) override;
  std::string attention_kernel() const override { return tensor_core_attention() ? "tensor_core" : "plain"; }
  bool tensor_core_attention() const {
    return dtype() != DType::float32 && !fallbacks().contains("attention");
  }

  void tune(int rows, const std::function<void()>& launches) override;
  bool has_graphs() const override { return true; }
  std::unique_ptr<Graph> capture(const std::function<void()>& launches) override;

  int multiprocessors() const { return multiprocessors_; }
  bool uses_hopper() const { return hopper_; }
  // Makes this GPU the calling thread's.
  void select() const;
  // For one launch, on this device's stream or another of the same GPU.
  Queue queue() { return queue(stream_); }
  Queue queue(Stream stream);

 private:
  // For weights on their way in or unpacked, and for codes that a product makes.
  static constexpr std::size_t kScratchBytes = 96 << 20;

  // What follows a product.
  struct Ending {
    Epilogue epilogue = Epilogue::none;
    bool norm_follows = false;  // which adds up Partials for nothing
    bool unpacked = false;
  };

  void spoil_next_launch() override { spoiler_.add_next = true; }
  // A plain product has no fallback, so an injected failure is left for the kernel after it.
  Queue product_queue() const;

  bool suits_hopper(const Matrix& w, int rows) const;
  bool is_short(const Matrix& w, int rows) const;
  // Whether the kernel that the product takes can do the Epilogue.
  bool has_epilogue(const Matrix& w, int rows, Epilogue epilogue) const;
  // Writes `out`, unless it returns Partials.
  Partials product(Operand x, const Matrix& w, Operand out, Ending ending);
  void unpacked_product(const Tensor& x, const Matrix& w, const Tensor& out, Epilogue epilogue);
  void linear_in_float(const Tensor& x, const Matrix& w, const Tensor& out);
  void swiglu(const Tensor& both, const Operand& out);
  void normalise(const Tensor& x, const Tensor& delta, Partials partials, const Tensor& weight, int group,
                 float epsilon, const Operand& out);

  // cuBLASLt's memory, which also holds Partials, and then the scratch. It is allocated on first use: an
  // attention backend alone needs none.
  const Buffer& workspace();
  void* scratch() { return static_cast<std::byte*>(workspace().get()) + Blas::kWorkspaceBytes; }

  int index_;
  std::string hardware_;
  int capability_ = 0;  // times ten
  int multiprocessors_ = 0;
  std::size_t shared_bytes_ = 0;  // that a block may have
  bool overlap_ = false;
  bool hopper_ = false;  // its own kernels are in use
  bool tuning_ = false;
  Spoiler spoiler_;
  cudaStream_t stream_ = nullptr;
  std::size_t free_at_start_ = 0;
  mutable std::size_t least_free_ = SIZE_MAX;
  Buffer workspace_;
  std::optional<Blas> blas_;
};

}  // namespace ratoon::cuda
