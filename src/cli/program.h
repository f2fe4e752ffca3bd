#pragma once

namespace ratoon {

// The whole of `ratoon`. Returns the exit status.
int run_program(int argc, const char* const* argv);

}  // namespace ratoon
