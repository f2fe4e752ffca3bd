// The encoders against the definitions of their formats.
#include "device/kv_format.h"

#include <cstring>
#include <numeric>

#include "device/cpu/kv_codec.h"
#include "support/devices.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using test::Values;
using Bytes = std::vector<std::uint8_t>;

constexpr double kCentroids[] = {0.1284, 0.3881, 0.6568, 0.9424, 1.2562, 1.6181, 2.0690, 2.7326};

double e4m3(int code) {
  const int exponent = code / 8 % 16;
  const double size = exponent == 0 ? code % 8 / 512.0 : std::ldexp(8 + code % 8, exponent - 10);
  return code < 128 ? size : -size;
}

int nearest_e4m3(double x) {
  int code = 0;
  for (; code < 126; ++code) {
    const double middle = (e4m3(code) + e4m3(code + 1)) / 2;
    if (std::abs(x) < middle || (std::abs(x) == middle && code % 2 == 0)) break;
  }
  return std::signbit(x) ? code + 128 : code;
}

double level(int code) { return std::round(kCentroids[code % 8] * 64) / (code < 8 ? 64 : -64); }

double rotated(const float* x, int size, unsigned element) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += tq4_flips(i) == (std::popcount(element & i) % 2 == 1) ? x[i] : -x[i];
  return sum / std::sqrt(size);
}

SiteSpec site_with(const char* format, int heads, int head_dim, int rows) {
  SiteSpec site{1, heads, heads, head_dim, 1, rows};
  site.extra["kv_format"] = format;
  return site;
}

class KvFormats : public test::OnTarget {
 protected:
  // Stores rows that hold a key and then a value, into slots whose bytes were all 255.
  void store(const SiteSpec& site, const Values& rows, const std::vector<int>& targets) {
    AttentionSpec spec;
    backend_ = device_->make_attention(spec.add_site("site", site));
    layout_ = kv_layout(site);
    slots_ = slot_tensors(site, backend_->get_slot_ptrs("site", 0), dtype());
    const Bytes garbage(slots_.k.bytes(), 0xff);
    for (void* slot : {slots_.k.data, slots_.v.data}) device_->upload(garbage.data(), slot, garbage.size());
    const int cols = layout_.heads * layout_.head_dim;
    const OwnedTensor both = tensor(rows, 2 * cols);
    const Indices kv_rows = indices(targets);
    const auto launch = [&] {
      store_kv(*device_, site, both.slice_cols(0, cols), both.slice_cols(cols, cols), slots_, kv_rows);
    };
    const auto graph = device_->has_graphs() ? device_->capture(launch) : nullptr;
    graph ? graph->replay() : launch();
    stored_[0] = bytes_of(slots_.k);
    stored_[1] = bytes_of(slots_.v);
  }

  Bytes bytes_of(const Tensor& rows) {
    Bytes bytes(rows.bytes());
    device_->download(rows.data, bytes.data(), bytes.size());
    return bytes;
  }

  const std::uint8_t* row(int role, int number) const { return &stored_[role][number * layout_.row_bytes()]; }

  std::unique_ptr<AttentionBackend> backend_;
  KvLayout layout_;
  SlotTensors slots_;
  Bytes stored_[2];
};
RATOON_ON_EVERY_TARGET(KvFormats);

TEST_P(KvFormats, Fp8RoundsToEvenAndSaturates) {
  Values x = random(3 * 2 * 2 * 72, 4);
  auto next = std::ranges::copy(Values{0, -0.0F, 464, -60000, INFINITY, -INFINITY, 0x1p-12F}, x.begin()).out;
  for (int code = 0; code < 126; ++code) {
    *next++ = e4m3(code);
    *next++ = -(e4m3(code) + e4m3(code + 1)) / 2;
  }
  const std::vector<int> targets = {2, 0, 3};
  store(site_with("fp8", 2, 72, 4), x, targets);
  for (int i = 0; i < std::ssize(x); ++i) {
    const int code = row(i / 144 % 2, targets[i / 288])[i / 72 % 2 * 80 + i % 72];
    ASSERT_EQ(code, nearest_e4m3(x[i])) << x[i];
    ASSERT_EQ(fp8_value(code), e4m3(code));
  }
}

TEST_P(KvFormats, Tq4TakesTheNearestLevelOfTheRotatedHead) {
  for (const int size : {32, 64, 128, 256}) {
    Values x = random(2 * 3 * size, 3);
    std::fill_n(x.begin(), size, 0);
    store(site_with("tq4", 3, size, 2), x, {1});
    for (int i = 0; i < 2 * 3; ++i) {
      const float* head = &x[i * size];
      const std::uint8_t* stored = row(i / 3, 1);
      float scale = 0;
      std::memcpy(&scale, stored + 3 * size / 2 + i % 3 * 4, sizeof scale);
      ASSERT_NEAR(scale, std::sqrt(std::inner_product(head, head + size, head, 0.0) / size), 1e-5);
      Values decoded(size);
      cpu::decode_head(layout_, stored, i % 3, decoded.data());
      for (int d = 0; d < size; ++d) {
        const int code = stored[(i % 3 * size + d) / 2] >> d % 2 * 4 & 15;
        const double exact = rotated(head, size, d);
        double least = INFINITY;
        for (int other = 0; other < 16; ++other)
          least = std::min(least, std::abs(exact - level(other) * scale));
        ASSERT_NEAR(std::abs(exact - level(code) * scale), least, 1e-5)
            << "head " << size << ", element " << d;
        ASSERT_FLOAT_EQ(decoded[d], level(code) * scale);
      }
    }
  }
}

TEST_P(KvFormats, Tq4ErrorIsNearTheLloydMaxBound) {
  constexpr int kRows = 64;
  std::vector<int> targets(kRows);
  std::iota(targets.begin(), targets.end(), 0);
  // The values have an offset and an outlier, as real ones do, which the rotation must spread.
  Values x = random(kRows * 512);
  for (int i = 0; i < std::ssize(x); ++i) {
    if (i % 512 >= 256) x[i] = i % 512 == 300 ? 12 : std::round(8 * x[i]) / 8 + 1;
  }
  store(site_with("tq4", 1, 256, kRows), x, targets);
  for (const int role : {0, 1}) {
    double error = 0;
    double energy = 0;
    for (int i = 0; i < kRows; ++i) {
      float decoded[256];
      cpu::decode_head(layout_, row(role, i), 0, decoded);
      cpu::unrotate_head(decoded, 256);
      for (int d = 0; d < 256; ++d) {
        const double exact = x[i * 512 + role * 256 + d];
        error += (decoded[d] - exact) * (decoded[d] - exact);
        energy += exact * exact;
      }
    }
    EXPECT_NEAR(error / energy, 0.0095, role == 0 ? 0.0006 : 0.0015);
  }
}

TEST_P(KvFormats, RowsAreSkippedCopiedAndTheSameAsTheCpus) {
  for (const auto& [format, size] : {std::pair{"fp8", 40}, {"tq4", 32}, {"tq4", 256}}) {
    SCOPED_TRACE(format);
    const SiteSpec site = site_with(format, 3, size, 5);
    const std::vector<int> targets = {4, -1, 1};
    Values x = random(3 * 6 * size);
    std::fill_n(&x[6 * size], 6 * size, NAN);
    store(site, x, targets);

    Bytes wanted[] = {Bytes(slots_.k.bytes(), 0xff), Bytes(slots_.v.bytes(), 0xff)};
    const Tensor both{x.data(), DType::float32, 3, 6 * size};
    store_kv(*open_device("cpu", DType::float32, 1), site, both.slice_cols(0, 3 * size),
             both.slice_cols(3 * size, 3 * size),
             slot_tensors(site, {.k = wanted[0].data(), .v = wanted[1].data()}, DType::float32), targets);
    EXPECT_EQ(stored_[0], wanted[0]);
    EXPECT_EQ(stored_[1], wanted[1]);
    for (const int untouched : {0, 2, 3})
      EXPECT_EQ(bytes_of(slots_.k.slice_rows(untouched, 1)), Bytes(layout_.row_bytes(), 0xff));

    device_->copy_rows(slots_.k, {}, slots_.v, {});
    EXPECT_EQ(bytes_of(slots_.v), stored_[0]);
  }
}

TEST(KvFormatSites, BytesAreCounted) {
  for (const auto& [format, bytes] : {std::pair{"fp8", 1024}, {"tq4", 544}}) {
    AttentionSpec spec;
    EXPECT_EQ(slot_bytes(spec.add_site("site", site_with(format, 4, 256, 10)), DType::bfloat16).kv,
              20 * bytes);
  }
}

TEST(KvFormatSites, BadHintsAreRefused) {
  const auto refused = [](const SiteSpec& site, const char* words) {
    AttentionSpec spec;
    spec.add_site("first", site_with("fp8", 1, 32, 8));
    EXPECT_THAT([&] { spec.add_site("second", site); }, test::throws(words));
  };
  refused(site_with("int3", 1, 32, 8), R"(kv_format must be "fp8" or "tq4", not "int3")");
  refused(site_with("tq4", 1, 72, 8), "tq4 needs a head_dim of 32, 64, 128 or 256, not 72");
  refused(site_with("tq4", 1, 16, 8), "not 16");
  SiteSpec site = site_with("tq4", 1, 32, 8);
  site.kv_site = "first";
  refused(site, R"(kv_format must be "fp8", as in its kv_site "first", not "tq4")");
  site.extra = {};
  refused(site, "as in its kv_site");
  site.extra = {{"kernel", "flash"}};
  refused(site, R"(kernel must be "standard" or "state_masked", not "flash")");
  site.extra = {{"split_keys", "yes"}};
  refused(site, "split_keys must be");
}

}  // namespace
}  // namespace ratoon
