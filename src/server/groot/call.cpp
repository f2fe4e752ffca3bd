#include "server/groot/call.h"

#include <algorithm>
#include <initializer_list>

#include "core/error.h"
#include "policy/request_array.h"
#include "server/packed.h"

namespace ratoon::groot {
namespace {

using packed::bytes_in;
using packed::entries_of;
using packed::entry_named;
using packed::Kind;
using packed::Value;

// Nil is as good as absent.
const Value* given(const Value& map, std::string_view name) {
  const Value* value = entry_named(map, name);
  return value != nullptr && value->type != Kind::NIL ? value : nullptr;
}

std::string_view text_named(const Value& map, const char* name, std::string_view fallback) {
  const Value* value = given(map, name);
  if (value == nullptr) return fallback;
  const std::optional<std::string_view> text = bytes_in(*value);
  if (!text) fail("{}: must be text", name);
  return *text;
}

class BatchReader {
 public:
  BatchReader(const RequestKeys& keys, Batch& batch) : keys_(keys), batch_(batch) {}

  // A misspelt "options" would otherwise go unnoticed.
  void note_others(const Value& map, const std::string& name, std::initializer_list<std::string_view> known) {
    for_entries(map, name, [&](const std::string& key, const Value&) {
      if (std::ranges::count(known, key) == 0) unread_.push_back(name + "/" + key);
    });
  }

  void read(const Value& observation, const Value* options) {
    for_entries(observation, "observation", [&](const std::string& name, const Value& value) {
      if (&value == options) return;
      if (name != "video" && name != "state" && name != "language") return add_flat(name, value);
      for_entries(value, name,
                  [&](const std::string& part, const Value& leaf) { add(name + "/" + part, leaf); });
    });
    const std::int64_t size = batch_size();
    batch_.requests.resize(size);
    for (std::int64_t i = 0; i < size; ++i) {
      for (const auto& [key, leaf] : leaves_) batch_.requests[i][key] = sample_of(key, leaf, i, size);
    }
    // The first speaks for the batch in the warning about these.
    for (const std::string& key : unread_) batch_.requests[0][key] = Array{"|O"};
    if (options != nullptr)
      for_entries(*options, "options",
                  [&](const std::string& name, const Value& value) { add_option(name, value); });
  }

 private:
  struct Leaf {
    const Value* value;
    std::optional<Array> array;
  };

  template <class Use>
  static void for_entries(const Value& map, const std::string& name, const Use& use) {
    if (map.type != Kind::MAP) fail("{}: must be a map", name);
    for (const auto& [key, value] : entries_of(map)) {
      const std::optional<std::string_view> text = bytes_in(key);
      if (!text || text->size() > packed::kMaxKeyBytes)
        fail("{}: its keys must be text of at most {} bytes", name, packed::kMaxKeyBytes);
      if (value.type != Kind::NIL) use(std::string(*text), value);
    }
  }

  void add_flat(std::string name, const Value& value) {
    if (name.starts_with("video.") || name.starts_with("state.")) {
      batch_.dialect.flat = true;
      name[name.find('.')] = '/';
    }
    if (name.starts_with("language.")) name[name.find('.')] = '/';
    // GR00T's GR1 simulators have their own name for a task that is called "task".
    const bool is_task = keys_.task_key == "language/task" ? name == "annotation.human.coarse_action"
                                                           : keys_.task_key == "language/" + name;
    add(is_task ? keys_.task_key : name, value);
  }

  bool holds_text(const std::string& key) const {
    return key == keys_.task_key || key == "task" || key == "prompt";
  }

  void add(const std::string& key, const Value& value) {
    const Leaf leaf{&value, array_in(value, key)};
    if (holds_text(key) || std::ranges::count(keys_.cameras, key, &Camera::key) > 0 ||
        std::ranges::count(keys_.state, key, &StatePart::key) > 0) {
      if (!leaves_.emplace(key, leaf).second) fail("{}: is given twice", key);
    } else if (unread_keys({{key, ""}}, keys_).empty()) {
      fail("{}: is no part of an observation", key);
    } else {
      unread_.push_back(key);
    }
  }

  // A pickle is refused, wherever it is.
  std::optional<Array> array_in(const Value& value, const std::string& key) {
    if (const Value* file = entry_named(value, "as_npy")) {
      batch_.dialect.npy = true;
      return batch_.kept.emplace_back(parse_npy(bytes_in(*file).value_or(""), key)).view();
    }
    if (entry_named(value, "nd") == nullptr) return std::nullopt;
    if (!text_named(value, "kind", "").empty())
      fail("{}: an array must hold real numbers or text, and not objects or records; nothing is unpickled",
           key);
    if (entry_named(value, "shape") == nullptr) return std::nullopt;  // a NumPy scalar
    return packed::array_of(value, "type", key);
  }

  std::int64_t batch_size() {
    for (const auto& [key, leaf] : leaves_) {
      if (!leaf.array || !key.starts_with("video/") || leaf.array->shape.size() != 5) continue;
      const std::int64_t size = leaf.array->shape[0];
      if (size < 1 || size > kMaxBatch)
        fail("{}: a batch must have 1 to {} observations, not {}", key, kMaxBatch, size);
      batch_.dialect.batched = true;
      return size;
    }
    return 1;
  }

  PolicyRequest::mapped_type sample_of(const std::string& key, const Leaf& leaf, std::int64_t i,
                                       std::int64_t size) const {
    if (leaf.array)
      return batch_.dialect.batched ? entry_of(*leaf.array, leaf.array->shape, i, size, key) : *leaf.array;
    if (!holds_text(key)) fail("{}: must be a NumPy array", key);
    const Value* value = leaf.value;
    if (value->type == Kind::ARRAY && value->via.array.size == size) value = &packed::items_of(*value)[i];
    if (value->type == Kind::ARRAY && value->via.array.size == 1 && value != leaf.value)
      value = value->via.array.ptr;
    const std::optional<std::string_view> text = bytes_in(*value);
    if (!text) fail("{}: must have one text for each of the {} observations", key, size);
    return std::string(*text);
  }

  void add_option(const std::string& name, const Value& value) {
    if (name != "noise" && name != "noise_seed")
      fail("options: may have only noise or noise_seed, not {}", name);
    std::optional<Array> array = array_in(value, name);
    if (value.type == Kind::POSITIVE_INTEGER) {
      const std::string bytes(reinterpret_cast<const char*>(&value.via.u64), sizeof value.via.u64);
      array = batch_.kept.emplace_back(StoredArray{"<u8", {}, bytes}).view();
    }
    if (!array && given(value, "nd") != nullptr && name == "noise_seed")
      array = packed::scalar_of(value, "type", name);
    if (!array) fail("{}: must be {}", name, name == "noise" ? "a NumPy array" : "a whole number from 0 up");
    for (PolicyRequest& request : batch_.requests) request[name] = *array;
  }

  const RequestKeys& keys_;
  Batch& batch_;
  std::map<std::string, Leaf> leaves_;
  std::vector<std::string> unread_;
};

}  // namespace

struct Call::Unpacked {
  msgpack::object_handle handle;
};

Call::Call(std::string_view bytes)
    : message_(std::make_unique<Unpacked>(Unpacked{packed::unpack_map(bytes)})) {}

Call::~Call() = default;

std::string_view Call::endpoint() const {
  return text_named(message_->handle.get(), "endpoint", "get_action");
}

std::string_view Call::api_token() const { return text_named(message_->handle.get(), "api_token", ""); }

void Call::read_batch(const RequestKeys& keys, Batch& batch) const {
  const Value* data = given(message_->handle.get(), "data");
  if (data == nullptr) fail("data: is missing; get_action needs an observation");
  const Value* observation = given(*data, "observation");
  batch.dialect.bare = observation == nullptr;
  BatchReader reader(keys, batch);
  reader.note_others(message_->handle.get(), "call", {"endpoint", "data", "api_token"});
  if (!batch.dialect.bare) reader.note_others(*data, "data", {"observation", "options"});
  reader.read(batch.dialect.bare ? *data : *observation, given(*data, "options"));
}

}  // namespace ratoon::groot
