#include "device/cuda/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "device/cuda/runtime.h"

namespace ratoon::cuda {
namespace {

void* library() {
  static void* const handle = [] {
    const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    for (const std::string folder : {"", RATOON_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"}) {
      if (void* opened = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return opened;
    }
    fail<DeviceError>("{} was not found: install the CUDA toolkit, or add its folder to LD_LIBRARY_PATH",
                      name);
  }();
  return handle;
}

template <class Function>
Function* symbol(const char* name) {
  void* address = dlsym(library(), name);
  if (address == nullptr) fail<DeviceError>("the installed cuBLASLt has no {}", name);
  return reinterpret_cast<Function*>(address);
}

// The library's function of this name, found once.
#define RATOON_BLAS(name)                                     \
  [] {                                                        \
    static auto* const found = symbol<decltype(name)>(#name); \
    return found;                                             \
  }()

void check_blas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<DeviceError>("cuBLASLt failed while {}: {}", doing, RATOON_BLAS(cublasLtGetStatusString)(status));
}

template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

template <class Pointer, class Create, class... Arguments>
Owned<Pointer> make(Create create, cublasStatus_t (*destroy)(Pointer), Arguments... arguments) {
  Pointer made = nullptr;
  check_blas(create(&made, arguments...), "setting up");
  return {made, destroy};
}

// cuBLAS is column-major, so it sees each tensor transposed.
Owned<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor) {
  const cudaDataType type = tensor.type == DType::float32   ? CUDA_R_32F
                            : tensor.type == DType::float16 ? CUDA_R_16F
                                                            : CUDA_R_16BF;
  return make(RATOON_BLAS(cublasLtMatrixLayoutCreate), RATOON_BLAS(cublasLtMatrixLayoutDestroy), type,
              tensor.cols, tensor.rows, tensor.stride);
}

constexpr int kCandidates = 10;

bool sums_in_one_piece(const cublasLtMatmulAlgo_t& kernel) {
  int pieces = 0;
  std::size_t written = 0;
  check_blas(RATOON_BLAS(cublasLtMatmulAlgoConfigGetAttribute)(&kernel, CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
                                                               &pieces, sizeof pieces, &written),
             "choosing a kernel");
  return pieces == 1;
}

// One shape of product, and its kernel.
struct Product {
  Product(cublasLtHandle_t handle, const Tensor& input, const Matrix& matrix, const Tensor& output)
      : operation(make(RATOON_BLAS(cublasLtMatmulDescCreate), RATOON_BLAS(cublasLtMatmulDescDestroy),
                       CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        w(layout_of({nullptr, matrix.format.type, matrix.outputs, matrix.inputs})),
        x(layout_of(input)),
        out(layout_of(output)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (matrix.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, matrix.bias.data);
    }
    const auto preference =
        make(RATOON_BLAS(cublasLtMatmulPreferenceCreate), RATOON_BLAS(cublasLtMatmulPreferenceDestroy));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(RATOON_BLAS(cublasLtMatmulPreferenceSetAttribute)(preference.get(), attribute, &value,
                                                                   sizeof value),
                 "setting up");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, Blas::kWorkspaceBytes);
    // Partial sums stay in float32, and are added in order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    std::vector<cublasLtMatmulHeuristicResult_t> results(kCandidates);
    int found = 0;
    check_blas(RATOON_BLAS(cublasLtMatmulAlgoGetHeuristic)(handle, operation.get(), w.get(), x.get(),
                                                           out.get(), out.get(), preference.get(),
                                                           kCandidates, results.data(), &found),
               "choosing a kernel");
    if (found == 0) {
      fail<DeviceError>("cuBLASLt has no kernel for {} rows, {} inputs and {} outputs", input.rows,
                        matrix.inputs, matrix.outputs);
    }
    kernel = results[0].algo;
    for (int i = 1; i < found && sums_in_one_piece(kernel); ++i) {
      if (sums_in_one_piece(results[i].algo)) rivals.push_back(results[i].algo);
    }
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check_blas(RATOON_BLAS(cublasLtMatmulDescSetAttribute)(operation.get(), attribute,
                                                           static_cast<const void*>(&value), sizeof(Value)),
               "setting up");
  }

  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> w, x, out;
  cublasLtMatmulAlgo_t kernel{};
  std::vector<cublasLtMatmulAlgo_t> rivals;  // not yet timed against it
};

}  // namespace

struct Blas::State {
  Buffer workspace;
  Owned<cublasLtHandle_t> handle = make(RATOON_BLAS(cublasLtCreate), RATOON_BLAS(cublasLtDestroy));
  std::map<std::tuple<int, int, int, std::int64_t, std::int64_t, DType, bool>, Product> products;
};

void Blas::require_library() { library(); }

Blas::Blas(Buffer workspace) : state_(std::make_unique<State>()) { state_->workspace = std::move(workspace); }

Blas::~Blas() = default;

void Blas::linear(const Tensor& x, const Matrix& w, const Tensor& out, cudaStream_t stream, bool tune) {
  const std::tuple shape(x.rows, w.outputs, w.inputs, x.stride, out.stride, out.type,
                         static_cast<bool>(w.bias));
  Product& product = state_->products.try_emplace(shape, state_->handle.get(), x, w, out).first->second;
  if (w.bias) product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, w.bias.data);
  const auto multiply = [&](const cublasLtMatmulAlgo_t& kernel) {
    const float one = 1;
    const float zero = 0;
    check_blas(RATOON_BLAS(cublasLtMatmul)(state_->handle.get(), product.operation.get(), &one,
                                           w.memory.get(), product.w.get(), x.data, product.x.get(), &zero,
                                           out.data, product.out.get(), out.data, product.out.get(), &kernel,
                                           state_->workspace.get(), kWorkspaceBytes, stream),
               "multiplying");
  };
  if (tune && !product.rivals.empty()) {
    float best = time_on_gpu(stream, [&] { multiply(product.kernel); });
    for (const cublasLtMatmulAlgo_t& rival : std::exchange(product.rivals, {})) {
      const float time = time_on_gpu(stream, [&] { multiply(rival); });
      if (time > 0.95F * best) continue;  // within the noise
      best = time;
      product.kernel = rival;
    }
  }
  multiply(product.kernel);
}

}  // namespace ratoon::cuda
