#pragma once

#include <string>

#include "codec/local/status_report.h"
#include "membership/swim/listener.h"

// Formats the engine's diagnostics for the log and for `status`.
namespace rollcall::agent {

local::Problem describe_diagnostic(const swim::Diagnostic& diagnostic);
std::string format_resolved_diagnostic(const swim::Diagnostic& diagnostic);
// Returns why a host with `diagnostic` is missing; empty if the diagnostic does not explain that.
std::string get_missing_reason(const swim::Diagnostic& diagnostic);

local::Problem describe_isolation();

}  // namespace rollcall::agent
