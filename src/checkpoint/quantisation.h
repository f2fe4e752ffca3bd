#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace ratoon {

class Config;

// What a checkpoint's JSON files say about its quantised matrices. Their tensors tell the rest, so the lists
// of modules that were left unquantised, which can be wrong, are not read.
class Quantisation {
 public:
  // What the tensors of an FP8 matrix cannot tell.
  struct Scheme {
    int block_rows = 128;  // if its scales are by block
    bool fp8_inputs = false;
  };

  // From the config.json and hf_quant_config.json that a folder may have. A scheme that cannot be loaded is
  // an InputError.
  static Quantisation read(const std::filesystem::path& folder);

  Scheme scheme_of(const std::string& module) const;

 private:
  void add_compressed_tensors(const Config& config);
  void add_modelopt(const Config& config);

  // In order of precedence.
  std::map<std::string, Scheme> by_name_;
  std::map<std::string, std::pair<std::function<bool(const std::string&)>, Scheme>> by_pattern_;
  Scheme others_;
};

}  // namespace ratoon
