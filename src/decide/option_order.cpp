#include "decide/option_order.h"

#include <algorithm>

namespace ratoon {
namespace {

int rotations(const Question& question, const DecideOptions& options) {
  const int size = static_cast<int>(question.options().size());
  // Two options backwards are already their other rotation.
  return size <= 2 ? 1 : std::min(size, options.max_rotations);
}

}  // namespace

int OptionOrder::count(const Question& question, const DecideOptions& options) {
  return options.debias && question.options().size() > 1 ? 2 * rotations(question, options) : 1;
}

OptionOrder::OptionOrder(const Question& question, const DecideOptions& options, int branch)
    : size_(question.options().size()),
      first_(branch / 2 * size_ / rotations(question, options)),
      backwards_(branch % 2 == 1) {}

std::size_t OptionOrder::option_at(std::size_t place) const {
  return (first_ + (backwards_ ? size_ - 1 - place : place)) % size_;
}

std::size_t OptionOrder::place_of(std::size_t option) const {
  const std::size_t forwards = (option + size_ - first_) % size_;
  return backwards_ ? size_ - 1 - forwards : forwards;
}

}  // namespace ratoon
