// Tells where the model file's nodes ended up.
#pragma once

#include "runtime/options.h"
#include "runtime/partition.h"

namespace nybble {

// One entry for each of the graph's origins.
std::vector<Placement> describe_placement(const Graph& graph, const std::vector<Assignment>& assignments,
                                          const std::string& chosen);

// Lists a body's nodes under the branch or loop that holds it, which tells of any that left `chosen`.
void add_body(Placement& holder, const std::vector<Placement>& body, const std::string& chosen);

// By NodeId: the names of the model file's nodes that it computes.
std::vector<std::vector<std::string>> origin_names(const Graph& graph);

// Throws under `strict` if anything left the chosen backend; else warns once for each reason.
void report_fallbacks(const Graph& graph, const std::vector<Assignment>& assignments,
                      const std::string& chosen, const SessionOptions& options);

}  // namespace nybble
