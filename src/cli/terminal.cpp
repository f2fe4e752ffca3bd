#include "cli/terminal.h"

#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace ratoon {
namespace {

termios found, wanted;
std::atomic<bool> active = false;

void set_mode(bool editing) {
  tcsetattr(STDIN_FILENO, TCSANOW, editing ? &wanted : &found);
  Terminal::show(editing ? "\033[?2004h" : "\033[?2004l");  // whether pastes come in brackets
}

}  // namespace

Terminal::Terminal() {
  tcgetattr(STDIN_FILENO, &found);
  wanted = found;
  wanted.c_lflag &= ~(ICANON | ECHO | IEXTEN);
  wanted.c_iflag &= ~ICRNL;
  wanted.c_cc[VMIN] = 1;
  wanted.c_cc[VTIME] = 0;
  active = true;
  for (const int signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGABRT, SIGBUS, SIGSEGV, SIGFPE, SIGILL}) {
    struct sigaction before = {};
    if (sigaction(signal, nullptr, &before) == 0 && before.sa_handler == SIG_DFL)
      std::signal(signal, obey_signal);
  }
  set_mode(true);
}

Terminal::~Terminal() {
  set_mode(false);
  active = false;
}

void Terminal::take_ctrl_c(bool take) {
  wanted.c_cc[VINTR] = take ? _POSIX_VDISABLE : found.c_cc[VINTR];
  tcsetattr(STDIN_FILENO, TCSANOW, &wanted);
}

// Typing must be seen even when standard error goes to a file.
void Terminal::show(std::string_view text) {
  const int screen = isatty(STDERR_FILENO) != 0 ? STDERR_FILENO : STDIN_FILENO;
  for (ssize_t count = 0; !text.empty() && (count = write(screen, text.data(), text.size())) > 0;) {
    text.remove_prefix(count);
  }
}

void obey_signal(int signal) {
  const int error = errno;
  if (active) set_mode(false);
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, signal);
  std::signal(signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &own, nullptr);
  std::raise(signal);
  // Only Ctrl-Z comes back.
  std::signal(signal, obey_signal);
  if (active) set_mode(true);
  errno = error;
}

}  // namespace ratoon
