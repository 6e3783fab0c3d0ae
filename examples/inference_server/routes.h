#pragma once

#include <httplib.h>

#include "engine.h"

// POST /encode and GET /metrics. The engine and the options must outlive the server.
//
// A failure's `error` names its cause: 400 for a bad request, 404 for an unknown model, 413 for a body over
// 1 MiB, 500 if the model was not loaded or the driver failed, and 503 if the request does not fit.
void add_routes(httplib::Server& server, Engine& engine, const Options& options);
