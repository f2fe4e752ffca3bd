#pragma once

#include "ratoon/decide.h"

namespace ratoon {

// How one branch shows a question's options. Users' calibrations are fitted to these orders.
//
// Rotations put each option in each place, but would leave the same one of two neighbours ahead in all but
// one of them. So debiasing shows each rotation forwards and then backwards.
class OptionOrder {
 public:
  // A question's branches follow each other, and the first has the options in their own order.
  static int count(const Question& question, const DecideOptions& options);
  OptionOrder(const Question& question, const DecideOptions& options, int branch);

  std::size_t option_at(std::size_t place) const;
  std::size_t place_of(std::size_t option) const;

 private:
  std::size_t size_, first_;
  bool backwards_;
};

}  // namespace ratoon
