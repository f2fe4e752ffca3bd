#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "checkpoint/hub/http.h"
#include "checkpoint/hub/settings.h"
#include "core/open_file.h"

namespace ratoon::hub {

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;                   // safe to use as a file name
  std::optional<std::uint64_t> size;  // a mirror may not say
};

// Whether the caller can do without an answer, and so gets one short try.
enum class Effort { glance, insist };

// One model on the hub. It uses only the /resolve/ addresses, which every mirror serves.
class Remote {
 public:
  Remote(std::string model, const Settings& settings);

  // Empty if the revision has no such file. An unknown model or revision, or no access, is an InputError.
  std::optional<RemoteFile> describe(const std::string& revision, const std::string& name, Effort effort);

  // Appends the part of the file that `partial` lacks, resuming whenever the connection breaks.
  void download(const RemoteFile& file, OpenFile& partial);

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  Response follow(Request request);
  [[noreturn]] void fail_for(const Response& response, const std::string& revision,
                             const std::string& name) const;

  std::string model_;
  Settings settings_;
  Http http_;
};

}  // namespace ratoon::hub
