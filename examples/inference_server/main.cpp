// A small inference server that keeps several ONNX models on one device with Repage. See docs/serve.md.
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <future>
#include <stdexcept>
#include <string>

#include "routes.h"

namespace {

constexpr std::size_t kConnections = 64;  // Each open request takes a thread; later ones wait their turn.

// Call before any thread starts, so that all inherit the mask.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int bind_port(httplib::Server& server, const Options& options) {
  // httplib's default, SO_REUSEPORT, would let a second server share the port unnoticed.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  const int port = options.port ? options.port : server.bind_to_any_port(options.host);
  if (port < 0 || (options.port && !server.bind_to_port(options.host, port))) {
    throw std::runtime_error("cannot listen on " + options.host + ", port " + std::to_string(options.port));
  }
  return port;
}

// Returns whether it was a signal that stopped the server. Requests under way finish first.
bool serve_until(const sigset_t& signals, httplib::Server& server) {
  auto served = std::async(std::launch::async, [&] {
    const bool stopped_cleanly = server.listen_after_bind();
    kill(getpid(), SIGTERM);  // Ends the wait below if the server failed.
    return stopped_cleanly;
  });
  int signal = 0;
  sigwait(&signals, &signal);
  // stop() does nothing until the other thread has begun to listen.
  while (!server.is_running() && served.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
  server.stop();
  return served.get();
}

}  // namespace

int main(int count, char** words) try {
  const Options options = parse_options(count, words);
  const sigset_t signals = block_stop_signals();
  Engine engine(options);
  for (const auto& [name, reason] : engine.failures())
    std::fprintf(stderr, "inference_server: model '%s' was not loaded: %s\n", name.c_str(), reason.c_str());
  if (engine.models().empty()) throw std::runtime_error("there is no model to serve");

  httplib::Server server;
  server.new_task_queue = [] { return new httplib::ThreadPool(kConnections); };
  server.set_tcp_nodelay(true);
  add_routes(server, engine, options);
  const int port = bind_port(server, options);
  std::printf("listening on %s port %d\n", options.host.c_str(), port);
  std::fflush(stdout);
  return serve_until(signals, server) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "inference_server: %s\n", error.what());
  return 1;
}
