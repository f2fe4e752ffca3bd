#include "http/body.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "http/message.h"

namespace ratoon::http {
namespace {

// So much of each body is free, so that large uploads cannot shut out small requests.
constexpr std::size_t kFreeBytes = 16 << 10;
// 8 MiB, which RFC 9659 sets for HTTP.
constexpr int kZstdWindowLog = 23;

using Piece = std::array<char, 64 << 10>;

std::size_t charge_for(std::size_t weight) { return std::max(weight, kFreeBytes) - kFreeBytes; }

std::size_t mebibytes_for(std::size_t weight) { return (weight * kBodyGrowth + (1 << 20) - 1) >> 20; }

void gunzip(std::string_view bytes, Body& body) {
  constexpr int kGzipOnly = 16;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
                  .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  for (Piece piece;;) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      refuse(400, "the body is not valid gzip: {}", stream.msg != nullptr ? stream.msg : "it ends early");
    }
    body.append({piece.data(), piece.size() - stream.avail_out});
    if (status == Z_OK) continue;
    if (stream.avail_in == 0) return;
    inflateReset(&stream);  // for another member
  }
}

void unzstd(std::string_view bytes, Body& body) {
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, kZstdWindowLog);
  ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
  for (Piece piece;;) {
    ZSTD_outBuffer output{piece.data(), piece.size(), 0};
    const std::size_t wanted = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(wanted)) {
      refuse(400, "the body is not valid zstd with a window of at most 8 MiB: {}", ZSTD_getErrorName(wanted));
    }
    body.append({piece.data(), output.pos});
    if (input.pos < input.size) continue;
    if (wanted == 0) return;
    if (output.pos < output.size) refuse(400, "the body is not valid zstd: it ends early");
  }
}

}  // namespace

void BodyBudget::check(std::uint64_t size) const {
  if (size > each_) refuse(413, "the body may have at most {} bytes, compressed or not", each_);
}

Body::~Body() { budget_.used_ -= charge_for(weight_); }

void Body::append(std::string_view piece) {
  budget_.check(bytes_.size() + piece.size());
  add_weight(piece.size());
  bytes_ += piece;
}

void Body::reserve_memory(std::size_t bytes) { add_weight(bytes / kBodyGrowth); }

void Body::add_weight(std::size_t bytes) {
  const std::size_t charge = charge_for(weight_ + bytes);
  if (charge > budget_.all_) {
    refuse(413,
           "the request may need {} MiB of memory, over the {} MiB that the server has; send less at a time",
           mebibytes_for(charge), mebibytes_for(budget_.all_));
  }
  const std::size_t more = charge - charge_for(weight_);
  for (std::size_t used = budget_.used_; more > 0;) {
    if (used + more > budget_.all_) {
      refuse(429, "all open requests may take at most {} MiB of memory; try again soon",
             mebibytes_for(budget_.all_));
    }
    if (budget_.used_.compare_exchange_weak(used, used + more)) break;
  }
  weight_ += bytes;
}

Coding parse_coding(std::string_view name) {
  const std::string coding = lower_case(name);
  if (coding.empty() || coding == "identity") return Coding::identity;
  if (coding == "gzip" || coding == "x-gzip") return Coding::gzip;
  if (coding == "zstd") return Coding::zstd;
  refuse(415, R"(Content-Encoding: must be gzip, zstd or identity, got "{}")", name);
}

void decompress(Coding coding, std::string_view bytes, Body& body) {
  switch (coding) {
    case Coding::identity: return body.append(bytes);
    case Coding::gzip: return gunzip(bytes, body);
    case Coding::zstd: return unzstd(bytes, body);
  }
}

}  // namespace ratoon::http
