#include "text/reply_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/reply_tags.h"

namespace ratoon {
namespace {

constexpr std::array kBlockTags = {tags::kFunction, tags::kFunctionEnd, tags::kParameterEnd};
constexpr std::array kAllTags = {tags::kThink,    tags::kThinkEnd,    tags::kCall,      tags::kCallEnd,
                                 tags::kFunction, tags::kFunctionEnd, tags::kParameter, tags::kParameterEnd};

}  // namespace

ReplyParser::ReplyParser(ReplyFormat format, std::vector<Tool> tools)
    : format_(format),
      tools_(std::move(tools)),
      tags_{std::string(tags::kThink), std::string(tags::kThinkEnd)},
      thinking_(format.thinking == ReplyFormat::Thinking::open),
      after_markup_(thinking_) {
  if (tools_.empty()) return;
  tags_.emplace_back(tags::kCall);
  tags_.emplace_back(tags::kCallEnd);
  if (format.calls != ReplyFormat::Calls::xml) return;
  for (const Tool& tool : tools_) bare_tags_.push_back(std::string(tags::kFunction) + tool.name + '>');
}

std::vector<ReplyPiece> ReplyParser::push(std::string_view text) {
  for (const char byte : text) take(byte);
  return std::exchange(pieces_, {});
}

std::vector<ReplyPiece> ReplyParser::finish(bool cut_off) {
  if (call_ && !cut_off) {
    call_->finish();
    end_call();
  }
  call_.reset();
  // In content that no call can follow, so little as "<" or "</" is more likely to be text than a tag.
  const bool expects_tag = !has_content_ || !tools_.empty();
  if (cut_off && !tag_.empty() && (expects_tag || tag_.size() > 2)) {
    tag_.clear();
    end_text();
  }
  write(std::exchange(tag_, {}));
  if (!after_markup_) emit(space_);
  space_.clear();
  return std::exchange(pieces_, {});
}

void ReplyParser::take(char byte) {
  if (call_) {
    if (call_->take(byte)) end_call();
  } else if (!tag_.empty() && continues_tag(byte)) {
    return;
  } else if (byte == '<' && !(format_.verbatim_content && has_content_)) {
    tag_ = byte;
  } else if (in_block_ && byte == '{') {
    begin_call("{");
  } else if (!in_block_ || byte != '}') {  // a call may have a brace too many
    write({&byte, 1});
  }
}

// If the byte makes it no tag after all, what has waited is text.
bool ReplyParser::continues_tag(char byte) {
  tag_ += byte;
  bool possible = false;
  const auto is_whole = [&](std::string_view tag) {
    possible = possible || tag.starts_with(tag_);
    return tag == tag_;
  };
  const bool starts_line = space_.ends_with('\n') || after_markup_ || !has_text();
  if (std::ranges::any_of(tags_, is_whole) || (in_block_ && std::ranges::any_of(kBlockTags, is_whole)) ||
      (starts_line && std::ranges::any_of(bare_tags_, is_whole))) {
    follow_tag(std::exchange(tag_, {}));
    return true;
  }
  if (possible) return true;
  tag_.pop_back();
  write(std::exchange(tag_, {}));
  return false;
}

void ReplyParser::follow_tag(std::string_view tag) {
  if (tag.starts_with(tags::kFunction)) return begin_call(tag);
  // The templates of JSON calls keep the content as it is, and add one line break.
  end_text(tag == tags::kCall && format_.calls == ReplyFormat::Calls::json && !thinking_);
  // A <think> within the content must not hide the rest of it.
  if (tag == tags::kThink && !has_content_) thinking_ = true;
  if (tag == tags::kThinkEnd && std::exchange(thinking_, false)) after_bracket_ = false;
  in_block_ = tag == tags::kCall || tag == tags::kFunctionEnd || tag == tags::kParameterEnd;
}

void ReplyParser::begin_call(std::string_view start) {
  if (!in_block_) end_text();
  call_ = start == "{" ? json_call_reader(tools_) : xml_call_reader(tools_);
  for (const char byte : start) call_->take(byte);
}

void ReplyParser::end_call() {
  CallReader::Result result = std::exchange(call_, nullptr)->result();
  if (result.name.empty()) {
    write_without_tags(result.text);
  } else {
    space_.clear();
    pieces_.push_back({ReplyPiece::Kind::call, result.name, std::move(result.arguments)});
  }
  in_block_ = !result.name.empty() || !result.unread.empty();
  for (const char byte : result.unread) take(byte);
}

// White space waits, since markup may follow it.
void ReplyParser::write(std::string_view text) {
  for (const char& byte : text) {
    if (tags::kSpace.find(byte) != std::string_view::npos) {
      space_ += byte;
      continue;
    }
    // The first line keeps its indentation. Later, the space keeps two texts apart.
    if (after_markup_ && !has_text()) space_.erase(0, space_.rfind('\n') + 1);
    // Dropping a tag must not join the text around it into another.
    if (after_markup_ && after_bracket_ && space_.empty()) space_ = ' ';
    after_bracket_ = byte == '<' || (after_bracket_ && space_.empty() && byte != '>');
    space_ += byte;
    emit(space_);
    space_.clear();
    has_text() = true;
    after_markup_ = in_block_ = false;
  }
}

// What a person can still read of a malformed call.
void ReplyParser::write_without_tags(std::string_view call) {
  bool in_name = false;
  while (!call.empty()) {
    const auto* tag = std::ranges::find_if(kAllTags, [&](std::string_view t) { return call.starts_with(t); });
    if (tag == kAllTags.end()) {
      write(call[0] == '>' && std::exchange(in_name, false) ? ":" : call.substr(0, 1));
      call.remove_prefix(1);
    } else {
      in_name = tag->ends_with('=');
      after_markup_ = true;
      call.remove_prefix(tag->size());
    }
  }
}

// Markup follows, and the line breaks before it are its own.
void ReplyParser::end_text(bool one_line_break) {
  if (has_text() && !after_markup_) {
    const std::size_t kept = one_line_break ? space_.size() - (space_.ends_with('\n') ? 1 : 0)
                                            : space_.find_last_not_of("\r\n") + 1;
    emit(std::string_view(space_).substr(0, kept));
  }
  space_.clear();
  after_markup_ = true;
}

void ReplyParser::emit(std::string_view text) {
  if (text.empty()) return;
  const auto kind = thinking_ ? ReplyPiece::Kind::reasoning : ReplyPiece::Kind::content;
  if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({.kind = kind});
  pieces_.back().text += text;
}

}  // namespace ratoon
