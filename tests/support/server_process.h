// A server in a process of its own, which a test steers through atomics in memory that the two share.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "support/http_client.h"

namespace ratoon::test {

template <class Switches>
class ServerProcess : public testing::Test {
 protected:
  void TearDown() override {
    if (child_ > 0) {
      kill(child_, SIGKILL);
      waitpid(child_, nullptr, 0);
    }
    munmap(&switches_, sizeof switches_);
  }

  // Returns once the server is ready, or is loading if it has been told to load slowly.
  void fork_server(const std::function<void()>& serve) {
    port_ = http::ListeningSocket("127.0.0.1", 0).port();
    child_ = fork();
    if (child_ == 0) run_and_exit(serve);
    const bool is_slow = switches_.fault == decltype(switches_.fault.load())::slow_load;
    ASSERT_TRUE(eventually([&] { return is_slow ? switches_.loading.load() : switches_.ready.load(); }));
  }

  std::string get(const std::string& path, std::string_view headers = "") const {
    return ask(port_, http_request("GET " + path, "", headers));
  }
  bool comes_to_say(const std::string& path, const std::string& words) const {
    return eventually([&] { return get(path).find(words) != std::string::npos; });
  }

  int exit_status() {
    int status = 0;
    if (!eventually([&] { return waitpid(child_, &status, WNOHANG) > 0; })) return -1;
    child_ = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

  Switches& switches_ = *new (
      mmap(nullptr, sizeof(Switches), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Switches{};
  int port_ = 0;
  pid_t child_ = 0;

 private:
  [[noreturn]] static void run_and_exit(const std::function<void()>& serve) try {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    serve();
    _exit(0);
  } catch (...) {
    std::abort();  // this copy of the process must not go on to other tests
  }
};

}  // namespace ratoon::test
