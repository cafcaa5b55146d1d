// Things that a user should hear of, though the work goes on.
#pragma once

#include <functional>
#include <string>

namespace nf {

/// Any thread may call it. An empty one prints to standard error.
using WarningHandler = std::function<void(const std::string &message)>;

/// For the whole process. Gives the handler that it replaces.
WarningHandler setWarningHandler(WarningHandler handler);
/// Hold no lock: a handler may run any code, and Python's waits for the GIL.
void warn(const std::string &message);

} // namespace nf
