#include "routes.h"

#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

namespace {

using nlohmann::json;

constexpr std::size_t kLargestBody = 1 << 20;
constexpr std::size_t kMostTexts = 256;

// A request that is answered with an error status.
struct Refusal : std::runtime_error {
  Refusal(int code, const std::string& message) : std::runtime_error(message), status(code) {}
  int status;
};

struct BadRequest : Refusal {
  explicit BadRequest(const std::string& message) : Refusal(400, message) {}
};

// A token beyond the vocabulary would make a kernel read outside the weights, which can ruin the CUDA
// context.
std::int64_t parse_token(const json& token, std::uint64_t vocabulary) {
  if (token.is_number_unsigned() && token.get<std::uint64_t>() < vocabulary) return token.get<std::int64_t>();
  throw BadRequest("a token must be a whole number from 0 to " + std::to_string(vocabulary - 1));
}

Texts parse_texts(const json& given, const Options& options) {
  if (!given.is_array() || given.empty() || given.size() > kMostTexts)
    throw BadRequest("texts must be a list of 1 to " + std::to_string(kMostTexts) + " texts");
  Texts texts;
  for (const json& text : given) {
    if (!text.is_array() || text.empty() || std::ssize(text) > options.longest_text)
      throw BadRequest("a text must be a list of 1 to " + std::to_string(options.longest_text) + " tokens");
    auto& tokens = texts.emplace_back();
    for (const json& token : text) tokens.push_back(parse_token(token, options.vocabulary));
  }
  return texts;
}

Model& find_model(const json& name, const Engine& engine) {
  if (!name.is_string()) throw BadRequest("model must be a string");
  std::string choices;
  for (const auto& model : engine.models()) {
    if (name == model->name()) return *model;
    choices += (choices.empty() ? "" : ", ") + model->name();
  }
  const auto failure = engine.failures().find(name.get<std::string>());
  if (failure == engine.failures().end())
    throw Refusal(404, "there is no such model; choose from " + choices);
  throw Refusal(500, "the model was not loaded: " + failure->second);
}

json parse_json(const std::string& text) try {
  return json::parse(text);
} catch (const json::exception& error) {
  throw BadRequest(std::string("the body is not JSON: ") + error.what());
}

json parse_query(const std::string& text) {
  json body = parse_json(text);
  if (!body.is_object()) throw BadRequest("the body must be a JSON object");
  for (const auto& field : body.items()) {
    if (field.key() != "model" && field.key() != "texts")
      throw BadRequest("unknown field '" + field.key() + "'; the fields are model and texts");
  }
  return body;
}

// httplib's own limit, which it reports in the response's status, does not cover chunked bodies.
std::string read_body(const httplib::ContentReader& reader, const httplib::Response& response) {
  std::string body;
  const bool complete = reader(
      [&](const char* data, std::size_t size) { return body.append(data, size).size() <= kLargestBody; });
  if (body.size() > kLargestBody || response.status == 413)
    throw Refusal(413, "the body is longer than 1 MiB");
  if (!complete) throw BadRequest("the body must be a JSON object");
  return body;
}

class Routes {
 public:
  Routes(Engine& engine, const Options& options) : engine_(engine), options_(options) {}

  void encode(const httplib::Request& request, httplib::Response& response,
              const httplib::ContentReader& reader) {
    try {
      if (request.is_multipart_form_data()) throw BadRequest("the body must be a JSON object, not a form");
      json query = parse_query(read_body(reader, response));
      Model& model = find_model(query["model"], engine_);
      answer(response, 200, {{"vectors", engine_.encode(model, parse_texts(query["texts"], options_))}});
    } catch (const Refusal& error) {
      answer(response, error.status, {{"error", error.what()}});
    } catch (const DoesNotFit& error) {
      answer(response, 503, {{"error", error.what()}});
    } catch (const std::exception& error) {
      answer(response, 500, {{"error", error.what()}});
    }
  }

  // Repage's own metrics, which include each model's pool, and then the server's.
  std::string metrics() {
    std::string text = engine_.allocator().format_stats(REPAGE_FORMAT_PROMETHEUS);
    text += "# TYPE server_model_sleeps_total counter\n";
    for (const auto& model : engine_.models())
      text += "server_model_sleeps_total{model=\"" + model->name() + "\"} " +
              std::to_string(model->sleeps()) + "\n";
    text += "# TYPE server_retries_total counter\n";
    text += "server_retries_total " + std::to_string(engine_.retries()) + "\n";
    text += "# TYPE server_requests_total counter\n";
    const std::lock_guard lock(mutex_);
    for (const auto& [status, count] : answers_)
      text +=
          "server_requests_total{status=\"" + std::to_string(status) + "\"} " + std::to_string(count) + "\n";
    return text;
  }

 private:
  void answer(httplib::Response& response, int status, const json& body) {
    response.status = status;
    response.set_content(body.dump(-1, ' ', false, json::error_handler_t::replace) + "\n",
                         "application/json");
    const std::lock_guard lock(mutex_);
    ++answers_[status];
  }

  Engine& engine_;
  const Options& options_;
  std::mutex mutex_;
  std::map<int, std::uint64_t> answers_;  // By status.
};

}  // namespace

void add_routes(httplib::Server& server, Engine& engine, const Options& options) {
  const auto routes = std::make_shared<Routes>(engine, options);
  server.set_payload_max_length(kLargestBody);
  server.set_keep_alive_max_count(1);  // The unread rest of a refused body must not pass for a request.
  server.Post("/encode",
              [routes](const httplib::Request& request, httplib::Response& response,
                       const httplib::ContentReader& reader) { routes->encode(request, response, reader); });
  server.Get("/metrics", [routes](const httplib::Request&, httplib::Response& response) {
    response.set_content(routes->metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
}
