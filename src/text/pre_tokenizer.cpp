#include "text/pre_tokenizer.h"

#include <string>

namespace ratoon {

struct PreTokenizer::Piece {
  std::string_view text;
  std::string_view subject;  // the text as patterns see it
  bool unfinished = false;   // it may go on past its end

  Piece part(std::size_t begin, std::size_t end, bool part_unfinished = false) const {
    return {text.substr(begin, end - begin), subject.substr(begin, end - begin), part_unfinished};
  }
};

void PreTokenizer::split(std::string_view text, const WordSink& sink) const {
  if (joins_space_) return sink(text.substr(cut_spaced(text, sink)));
  cut({text, with_stand_ins(text)}, 0, sink);
}

std::size_t PreTokenizer::split_start(std::string_view start, const WordSink& sink) const {
  return joins_space_ ? cut_spaced(start, sink) : cut({start, with_stand_ins(start), true}, 0, sink);
}

std::size_t PreTokenizer::cut_spaced(std::string_view text, const WordSink& sink) const {
  std::size_t done = 0;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] != ' ' || (*joins_space_)[static_cast<unsigned char>(text[at - 1])]) continue;
    sink(text.substr(done, at - done));
    done = at;
  }
  return done;
}

// Returns how many of an unfinished piece's bytes are done with.
std::size_t PreTokenizer::cut(const Piece& piece, std::size_t step, const WordSink& sink) const {
  if (piece.text.empty()) return 0;
  if (step == steps_.size()) {
    if (!piece.unfinished) sink(piece.text);
    return 0;
  }
  const auto& [pattern, keep_gaps, add_prefix_space] = steps_[step];
  if (add_prefix_space) {
    // Resuming inside this piece would add a second space.
    if (piece.unfinished) return 0;
    if (piece.text[0] != ' ') {
      return cut({' ' + std::string(piece.text), ' ' + std::string(piece.subject)}, step, sink);
    }
  }
  if (!pattern) return cut(piece, step + 1, sink);

  std::size_t done = 0;
  while (done < piece.text.size()) {
    const Pattern::Match match = pattern->find(piece.subject, done, piece.unfinished);
    const Piece gap = piece.part(done, match.begin, piece.unfinished && !match.found);
    const std::size_t done_in_gap = keep_gaps ? cut(gap, step + 1, sink) : 0;
    if (!match.found) return done + done_in_gap;
    cut(piece.part(match.begin, match.end), step + 1, sink);
    done = match.end;
  }
  return done;
}

}  // namespace ratoon
