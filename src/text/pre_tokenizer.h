#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/pattern.h"

namespace ratoon {

// Cuts text into words, the pieces that merges never cross. Each step cuts the pieces of the one before.
class PreTokenizer {
 public:
  struct Step {
    std::optional<Pattern> pattern;  // each match is a piece; without one, nothing is cut
    bool keep_gaps = true;           // whether the text between matches makes pieces too
    bool add_prefix_space = false;   // put a space before a piece that starts with none
  };
  using WordSink = std::function<void(std::string_view)>;

  void add(Step step) { steps_.push_back(std::move(step)); }
  // In place of steps: cuts before each space, unless it follows one of these bytes.
  void cut_at_spaces(const std::bitset<256>& unless_after) { joins_space_ = unless_after; }

  void split(std::string_view text, const WordSink& sink) const;

  // Gives the first words of a text of which only `start` is known: those that no continuation can change.
  // Returns an offset from which split() gives the others.
  std::size_t split_start(std::string_view start, const WordSink& sink) const;

 private:
  struct Piece;
  std::size_t cut(const Piece& piece, std::size_t step, const WordSink& sink) const;
  // Gives all words but the last, and returns where that starts.
  std::size_t cut_spaced(std::string_view text, const WordSink& sink) const;

  std::vector<Step> steps_;
  std::optional<std::bitset<256>> joins_space_;
};

}  // namespace ratoon
