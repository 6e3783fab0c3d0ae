#pragma once

#include <httplib.h>

#include "engine.h"

// POST /encode and GET /metrics. The engine and the options must outlive the server.
void add_routes(httplib::Server& server, Engine& engine, const Options& options);
