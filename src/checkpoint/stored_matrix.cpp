#include "checkpoint/stored_matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/convert.h"

namespace ratoon {
namespace {

constexpr std::string_view kFp8Format = "F8_E4M3";
constexpr std::uint8_t kFp8Nan = 0x7f;  // of either sign

// These say nothing of the weights. Activations, keys and values are scaled as they come, if at all.
constexpr auto kBystanders = std::to_array<std::string_view>(
    {"bias", "weight_shape", "input_scale", "input_global_scale", "input_zero_point", "activation_scale",
     "output_scale", "output_zero_point", "q_scale", "k_scale", "v_scale", "kv_scale", "k_bias", "v_bias"});

struct Foreign {
  std::string_view part;  // of a tensor's name
  std::string_view scheme;
};

constexpr auto kForeign = std::to_array<Foreign>({
    {"qweight", "GPTQ or AWQ"},
    {"qzeros", "GPTQ or AWQ"},
    {"g_idx", "GPTQ's reordered groups"},
    {"zero_point", "asymmetric quantisation"},
    {"pre_quant_scale", "AWQ or SmoothQuant"},
    {"svdquant", "SVDQuant"},
    {"absmax", "bitsandbytes"},
    {"SCB", "bitsandbytes"},
    {"bitmask", "sparse storage"},
});

std::vector<const FileTensor*> parts_of(const TensorIndex& index, const std::string& module) {
  std::vector<const FileTensor*> parts = index.starting_with(module + ".");
  std::erase_if(parts, [&](const FileTensor* tensor) {
    const std::string_view name = std::string_view(tensor->name).substr(module.size() + 1);
    return std::ranges::count(kBystanders, name) > 0 || name.ends_with("_amax");
  });
  return parts;
}

void refuse_foreign(const FileTensor& tensor, const std::string& module) {
  for (const auto& [part, scheme] : kForeign) {
    if (tensor.name.find(part, module.size()) != std::string::npos)
      tensor.refuse(fmt::format("belongs to {}, but quantised weights must be plain FP8 or NVFP4", scheme));
  }
}

bool is_scalar(const FileTensor& tensor) {
  return std::ranges::count(tensor.shape, 1) == std::ssize(tensor.shape);
}

// The inner loop has a fixed length, so that it compiles to vector instructions.
std::uint8_t largest_byte(std::span<const std::uint8_t> bytes, std::uint8_t mask) {
  constexpr std::size_t kLanes = 16;
  std::array<std::uint8_t, kLanes> largest{};
  const auto take = [&](std::size_t i) { largest[i] = std::max<std::uint8_t>(largest[i], bytes[i] & mask); };
  for (; bytes.size() >= kLanes; bytes = bytes.subspan(kLanes)) {
    for (std::size_t i = 0; i < kLanes; ++i) take(i);
  }
  for (std::size_t i = 0; i < bytes.size(); ++i) take(i);
  return std::ranges::max(largest);
}

}  // namespace

bool StoredMatrix::exists(const TensorIndex& index, const std::string& module) {
  return !parts_of(index, module).empty();
}

StoredMatrix::StoredMatrix(const TensorIndex& index, const std::string& module, int outputs, int inputs,
                           Quantisation::Scheme scheme)
    : outputs_(outputs), inputs_(inputs), packed_(index.has(module + ".weight_packed")) {
  const std::vector<const FileTensor*> parts = parts_of(index, module);
  for (const FileTensor* part : parts) refuse_foreign(*part, module);

  codes_ = &index.at(module + (packed_ ? ".weight_packed" : ".weight"));
  if (codes_->format == "U8") {
    format_.encoding = Encoding::nvfp4;
    find_nvfp4_scales(index, module);
  } else if (packed_) {
    codes_->refuse(fmt::format("is {}, but must be NVFP4's U8; pack-quantized integers are not supported",
                               codes_->format));
  } else if (codes_->format == kFp8Format) {
    format_ = {.encoding = Encoding::fp8, .rounds_inputs = scheme.fp8_inputs};
    find_fp8_scales(index, module, scheme);
  } else if (codes_->type) {
    format_.type = *codes_->type;
  } else {
    codes_->refuse(fmt::format("is {}, but must be BF16, F16, F32, F8_E4M3 or NVFP4's U8", codes_->format));
  }
  codes_->check_shape({outputs, format_.encoding == Encoding::nvfp4 ? inputs / 2 : inputs});

  for (const FileTensor* part : parts) {
    if (part == codes_ || part == group_scales_ || part == scales_) continue;
    part->refuse(fmt::format("has no known meaning beside \"{}\", which is {}, and cannot safely be ignored",
                             codes_->name, codes_->format));
  }
}

void StoredMatrix::find_fp8_scales(const TensorIndex& index, const std::string& module,
                                   Quantisation::Scheme scheme) {
  // Both multiply, despite the name of the first.
  const std::string inverse = module + ".weight_scale_inv";
  const std::string direct = module + ".weight_scale";
  if (!index.has(inverse) && !index.has(direct))
    codes_->refuse("is F8_E4M3, but has no weight_scale or weight_scale_inv beside it");
  scales_ = &index.at(index.has(inverse) ? inverse : direct);
  if (!scales_->type) {
    scales_->refuse(
        fmt::format("is {}, but must be BF16, F16 or F32; MXFP8 is not supported", scales_->format));
  }

  const auto shaped = [&](const std::vector<std::int64_t>& shape) { return scales_->shape == shape; };
  const int down = ceil_div(outputs_, scheme.block_rows);
  const int across = ceil_div(inputs_, kScaleBlock);
  if (shaped({outputs_}) || shaped({outputs_, 1})) {
    rows_per_scale_ = 1;
  } else if (shaped({down, across}) || shaped({down, 1, across, 1})) {
    rows_per_scale_ = format_.block_rows = scheme.block_rows;
  } else if (!is_scalar(*scales_)) {
    scales_->refuse(fmt::format(
        "has shape [{}], but must be one number, [{}, 1] for rows, or [{}, {}] for blocks of {} by {}",
        fmt::join(scales_->shape, ", "), outputs_, down, across, scheme.block_rows, kScaleBlock));
  }
}

void StoredMatrix::find_nvfp4_scales(const TensorIndex& index, const std::string& module) {
  if (inputs_ % kGroup != 0)
    codes_->refuse(fmt::format("is NVFP4, so its inputs must be a multiple of 16, not {}", inputs_));
  group_scales_ = &index.at(module + ".weight_scale");
  if (group_scales_->format != kFp8Format) {
    group_scales_->refuse(fmt::format("is {}, but must be NVFP4's F8_E4M3; MXFP4 and int4 are not supported",
                                      group_scales_->format));
  }
  group_scales_->check_shape({outputs_, inputs_ / kGroup});
  scales_ = &index.at(module + (packed_ ? ".weight_global_scale" : ".weight_scale_2"));
  scales_->float_type();
  if (!is_scalar(*scales_)) scales_->check_shape({1});
}

std::vector<float> StoredMatrix::scales_by_row() const {
  const DType type = scales_->float_type();
  std::vector<float> stored(scales_->bytes / size_of(type));
  convert(scales_->map().get(), type, stored.data(), DType::float32, stored.size());
  for (float& scale : stored) {
    const float factor = packed_ ? 1 / scale : scale;
    if (!std::isfinite(scale) || !std::isfinite(factor) || scale < 0) {
      scales_->refuse(fmt::format("holds {}, but must be finite and {}", scale,
                                  packed_ ? "large enough to divide by" : "not negative"));
    }
    scale = std::abs(factor);
  }

  const std::size_t across = format_.scales_per_row(inputs_);
  std::vector<float> scales(outputs_ * across);
  for (int row = 0; row < outputs_; ++row)
    std::copy_n(&stored[row / rows_per_scale_ * across], across, &scales[row * across]);
  return scales;
}

HostMatrix StoredMatrix::read() const {
  HostMatrix matrix;
  matrix.format = format_;
  matrix.rows = outputs_;
  matrix.cols = inputs_;
  const auto map = [&](const FileTensor& tensor) {
    return static_cast<std::uint8_t*>(matrix.memory.emplace_back(tensor.map()).get());
  };
  if (format_.is_plain()) {
    matrix.values = {map(*codes_), format_.type, outputs_, inputs_};
    return matrix;
  }

  const auto scales = std::make_shared<std::vector<float>>(scales_by_row());
  matrix.memory.push_back(scales);
  matrix.scales = scales->data();
  matrix.codes = map(*codes_);
  if (group_scales_ != nullptr) {
    matrix.group_scales = map(*group_scales_);
    if (largest_byte({matrix.group_scales, group_scales_->bytes}, 0xff) >= kFp8Nan)
      group_scales_->refuse("holds a scale that is negative or NaN");
  } else if (largest_byte({matrix.codes, codes_->bytes}, kFp8Nan) == kFp8Nan) {
    codes_->refuse("holds a NaN");
  }
  return matrix;
}

}  // namespace ratoon
