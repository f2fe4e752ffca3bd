#include "checkpoint/shard_index.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"

namespace ratoon {
namespace {

bool stays_in_folder(const std::filesystem::path& name) {
  return name.is_relative() && name.has_filename() && name.native().find('\0') == std::string::npos &&
         std::find(name.begin(), name.end(), "..") == name.end();
}

}  // namespace

ShardIndex read_shard_index(const std::filesystem::path& file) {
  const Json index = read_json(file);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail("{}: weight_map must be an object that gives the file of each tensor", file.string());
  }
  ShardIndex shards;
  for (const auto& [tensor, shard] : map->get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !stays_in_folder(shard.get<std::string>())) {
      fail("{}: weight_map[\"{}\"] must name a file inside the checkpoint's folder, not {}", file.string(),
           tensor, shard.dump());
    }
    shards[shard.get<std::string>()].push_back(tensor);
  }
  return shards;
}

}  // namespace ratoon
