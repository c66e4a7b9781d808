#include "api/models.h"

#include "harness/case.h"

std::string model_from_case(const char* line) { return nybble::harness::build_case(line, 0).model; }
