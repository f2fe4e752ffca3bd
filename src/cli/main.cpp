#include "cli/program.h"

int main(int argc, char** argv) { return ratoon::run_program(argc, argv); }
