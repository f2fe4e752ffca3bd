#include "checkpoint/hub/remote.h"

#include <algorithm>
#include <charconv>
#include <thread>
#include <utility>

#include "checkpoint/hub/checksum.h"
#include "checkpoint/hub/progress.h"
#include "core/error.h"

namespace ratoon::hub {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kGlance = 2s;
constexpr int kMaxFailures = 4;  // in a row
constexpr int kMaxRedirects = 10;

void back_off(int failures) { std::this_thread::sleep_for(100ms * (1 << 2 * (failures - 1))); }

// The hub's redirect to a large file carries that file's tag and size under other names.
std::string file_header(const Response& response, const std::string& linked, const std::string& plain) {
  return response.header(response.headers.contains(linked) ? linked : plain);
}

std::string etag_of(const Response& response) {
  std::string etag = file_header(response, "x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<std::uint64_t> size_of(const Response& response) {
  const std::string text = file_header(response, "x-linked-size", "content-length");
  std::uint64_t size = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), size).ec != std::errc()) return std::nullopt;
  return size;
}

bool is_file_name(const std::string& text) {
  return !text.empty() && !text.starts_with('.') && text.find('/') == std::string::npos;
}

}  // namespace

Remote::Remote(std::string model, const Settings& settings)
    : model_(std::move(model)), settings_(settings), http_(settings) {}

std::optional<RemoteFile> Remote::describe(const std::string& revision, const std::string& name,
                                           Effort effort) {
  Response response;
  for (int failures = 1;; ++failures) {
    try {
      response = follow({url_of(revision, name), effort == Effort::glance ? kGlance : settings_.patience});
      break;
    } catch (const NetworkError&) {
      if (effort == Effort::glance || failures == kMaxFailures) throw;
      back_off(failures);
    }
  }

  // A mirror may give no reason for a 404. Under a commit, it can only mean the file.
  const std::string code = response.header("x-error-code");
  if (code == "EntryNotFound" || (response.status == 404 && code.empty() && is_commit(revision)))
    return std::nullopt;
  if (response.status >= 400) fail_for(response, revision, name);

  RemoteFile file{name, response.header("x-repo-commit"), etag_of(response), size_of(response)};
  if (is_commit(revision)) file.commit = revision;
  if (!is_commit(file.commit) || !is_file_name(file.etag)) {
    fail<Error>(
        "{} does not answer as a Hugging Face hub does: {} has no usable commit and ETag; check "
        "HF_ENDPOINT and any proxy",
        settings_.endpoint, name);
  }
  return file;
}

void Remote::download(const RemoteFile& file, OpenFile& partial) {
  // Without a size there is no telling whether what is there is a part of the file or all of it.
  if (!file.size || partial.size() > *file.size) partial.truncate(0);
  std::uint64_t have = partial.size();
  if (have == file.size) return;

  Progress progress(file.name, have, file.size.value_or(0), settings_.progress);
  const auto receive = [&](std::uint64_t position, std::string_view bytes) {
    if (position < have) partial.truncate(position);
    have = position + bytes.size();
    if (file.size && have > *file.size) {
      fail<Error>("{}: {} is longer than the {} bytes that the hub announced", model_, file.name, *file.size);
    }
    partial.write(bytes);
    progress.update(have);
  };

  std::uint64_t furthest = have;
  for (int failures = 1;; ++failures) {
    try {
      // Each try starts at the hub again, because the address that it redirects to expires.
      const Response response = follow({url_of(file.commit, file.name), settings_.patience, have, receive});
      if (response.headers.contains("x-error-code")) fail_for(response, file.commit, file.name);
      if (response.status != 200 && response.status != 206) {
        // The hub has just described this file, so the model's name and the token are not at fault.
        fail<Error>("{}: the server that holds {} answered with HTTP status {}; check any proxy or firewall",
                    model_, file.name, response.status);
      }
      if (have == file.size.value_or(have)) return;
      fail<NetworkError>("{} ended the transfer early", settings_.endpoint);
    } catch (const NetworkError& error) {
      if (have == file.size) return;
      if (have > furthest) failures = 1;
      furthest = std::max(furthest, have);
      if (failures == kMaxFailures) {
        fail<Error>("{}: the download of {} stopped at {} ({}); run again to resume it", model_, file.name,
                    format_bytes(have), error.what());
      }
      back_off(failures);
    }
  }
}

std::string Remote::url_of(const std::string& revision, const std::string& name) const {
  // A revision such as refs/pr/1 is a single part of the address.
  std::string part;
  for (const char c : escape_path(revision)) part += c == '/' ? "%2F" : std::string(1, c);
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_, part, escape_path(name));
}

// The answer at the end of the redirects, with what the hub said of the file on the way.
Response Remote::follow(Request request) {
  std::map<std::string, std::string> said;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = http_.send(request);
    if (response.status == 408 || response.status == 429 || response.status >= 500) {
      fail<NetworkError>("{} answered with HTTP status {}", settings_.endpoint, response.status);
    }
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (response.headers.contains(name)) said.emplace(name, response.header(name));
      if (said.contains(name)) response.headers[name] = said[name];
    }
    const bool described =
        !request.receive && said.contains("x-linked-etag") && said.contains("x-linked-size");
    if (response.redirect.empty() || described) return response;
    request.url = response.redirect;
  }
  fail<Error>("{} redirects more than {} times", settings_.endpoint, kMaxRedirects);
}

void Remote::fail_for(const Response& response, const std::string& revision, const std::string& name) const {
  const std::string code = response.header("x-error-code");
  const char* sign_in = settings_.token.empty() ? "set HF_TOKEN to the token of an account with access"
                                                : "check that your token is valid and its account has access";
  if (code == "GatedRepo") {
    fail("{}: the model is gated; accept its terms at {}/{}, and {}", model_, settings_.endpoint, model_,
         sign_in);
  }
  if (code == "RevisionNotFound") {
    fail("{}: has no revision \"{}\"; a revision is a branch, a tag or a commit", model_, revision);
  }
  // The hub does not tell a private model from one that does not exist.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(
        "{}: no such folder, and {} has no such model to give (HTTP status {} for {} at revision {}); "
        "check the spelling, or if it is private, {}",
        model_, settings_.endpoint, response.status, name, revision, sign_in);
  }
  fail<Error>("{}: {} answered with HTTP status {} for {}", model_, settings_.endpoint, response.status,
              name);
}

}  // namespace ratoon::hub
