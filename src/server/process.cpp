#include "server/process.h"

#include <semaphore.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "server/server.h"

namespace ratoon {
namespace {

// For cancelled requests to send their errors, and again for the device to stop.
constexpr std::chrono::seconds kGrace(2);

// What signal handlers share with the main thread.
sem_t stop_wanted;
std::atomic<bool> serving = false, signalled = false, failed = false;

void on_stop_signal(int signal) {
  if (!serving) _exit(EXIT_SUCCESS);
  if (signalled.exchange(true)) _exit(128 + signal);
  sem_post(&stop_wanted);
}

void exit_now(int /*signal*/ = 0) { _exit(failed ? EXIT_FAILURE : EXIT_SUCCESS); }

// Whatever any thread is then waiting for.
void exit_within(std::chrono::milliseconds time) {
  std::signal(SIGALRM, exit_now);
  alarm(std::chrono::ceil<std::chrono::seconds>(time).count());
}

void raise_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

bool is_stopped_within_a_second() {
  timespec until{};
  clock_gettime(CLOCK_REALTIME, &until);
  ++until.tv_sec;
  return sem_timedwait(&stop_wanted, &until) == 0;
}

}  // namespace

void prepare_process() {
  sem_init(&stop_wanted, 0, 0);
  std::signal(SIGTERM, on_stop_signal);
  std::signal(SIGINT, on_stop_signal);
  raise_descriptor_limit();
}

void check_server_options(const ServerOptions& options) {
  const http::ListeningSocket socket(options.host, options.port);
  const Access access(options.api_key, options.allowed_origins, options.host, socket.is_loopback());
}

void warn_if_exposed(const Server& server, const ServerOptions& options) {
  if (!server.is_exposed()) return;
  options.log(fmt::format("ratoon: warning: whoever can reach {} may use it; set --api-key\n", server.url()));
}

void stop_for_failed_device(const ServerOptions& options, const std::string& message) {
  if (failed.exchange(true)) return;
  exit_within(2 * kGrace);
  options.log(fmt::format("ratoon: the device failed: {}\n", message));
  sem_post(&stop_wanted);
}

void stop_on_request() { sem_post(&stop_wanted); }

void run_until_stopped(Server& server, std::chrono::milliseconds drain_timeout,
                       const std::function<void()>& on_ready, const std::function<void()>& each_second) {
  serving = true;
  on_ready();
  while (!is_stopped_within_a_second()) each_second();
  if (!failed) {
    exit_within(drain_timeout + 2 * kGrace);
    server.drain(drain_timeout);
  }
  exit_within(2 * kGrace);
  // A device that has failed is not asked to free anything.
  if (!server.cancel(kGrace) || failed) exit_now();
}

}  // namespace ratoon
