#pragma once

namespace ratoon {

// The calling thread's processor time, which a busy machine does not stretch.
double thread_seconds();

// The time that one reply's grammar may take. Every other stream waits for it.
class TimeAllowance {
 public:
  using Clock = double (*)();

  TimeAllowance(int vocab_size, Clock clock);

  // Is called for each mask, so that no reply fails for its length alone.
  void earn();
  // Runs the work. Throws InputError if that took too long, or if the allowance is now used up.
  template <class Work>
  void spend(Work work) {
    const double start = clock_();
    work();
    charge(clock_() - start);
  }

 private:
  void charge(double seconds);

  Clock clock_;
  double scan_;  // the time to try every token once
  double left_;
};

}  // namespace ratoon
